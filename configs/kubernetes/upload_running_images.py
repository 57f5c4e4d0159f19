"""Runs `otlp-symbolizer upload` on the images of the cluster's running pods, passing its own arguments on."""

import json
import os
import ssl
import sys
import urllib.parse
import urllib.request
from pathlib import Path

ACCOUNT = Path(os.environ.get("SERVICE_ACCOUNT_DIRECTORY", "/var/run/secrets/kubernetes.io/serviceaccount"))


def running_pods():
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    url = f"https://{f'[{host}]' if ':' in host else host}:{port}/api/v1/pods"
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    opener.addheaders = [("Authorization", f"Bearer {(ACCOUNT / 'token').read_text().strip()}")]
    query = {"fieldSelector": "status.phase=Running", "limit": 500, "continue": ""}
    while True:
        with opener.open(f"{url}?{urllib.parse.urlencode(query)}", timeout=60) as response:
            page = json.load(response)
        yield from page["items"]
        query["continue"] = page["metadata"].get("continue")
        if not query["continue"]:
            return


def images_of(pod):
    """By digest where the node knows it, since a tag may have moved since the pod started."""
    for kind in ("containerStatuses", "initContainerStatuses"):
        for container in pod["status"].get(kind, []):
            pulled = container.get("imageID", "").removeprefix("docker-pullable://")
            image = pulled if "@" in pulled else container["image"]
            if not image.startswith("sha256:"):  # loaded onto the node by hand, and in no registry
                yield f"docker://{image}"


if __name__ == "__main__":
    try:
        images = sorted({image for pod in running_pods() for image in images_of(pod)})
    except OSError as error:
        sys.exit(f"error: cannot list the cluster's pods: {error}")
    if images:
        os.execvp("otlp-symbolizer", ["otlp-symbolizer", "upload", *images, *sys.argv[1:]])
