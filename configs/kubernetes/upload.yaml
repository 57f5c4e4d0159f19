# Uploads the executables of every image that the cluster runs to the symbol store.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: otlp-symbolizer-upload # annotate it with the cloud identity that may write to the symbol store
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: otlp-symbolizer-upload
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: otlp-symbolizer-upload
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: otlp-symbolizer-upload}
subjects:
  - {kind: ServiceAccount, name: otlp-symbolizer-upload}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: otlp-symbolizer-upload
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # one unreadable image fails the job after the others are done; the next run tries again
      activeDeadlineSeconds: 21600
      template:
        spec:
          serviceAccountName: otlp-symbolizer-upload
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: upload
              image: otlp-symbolizer
              command: [python, /opt/upload/upload_running_images.py]
              args: [--store, $(SYMBOL_STORE)] # add --index to spare the stage every build
              env:
                - {name: DOCKER_CONFIG, value: /etc/registry}
                - {name: XDG_CACHE_HOME, value: /tmp}
              envFrom:
                - configMapRef: {name: otlp-symbolizer-environment}
                - secretRef: {name: otlp-symbolizer, optional: true}
              resources:
                requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 10Gi}
                limits: {memory: 3Gi}
              securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: script, mountPath: /opt/upload, readOnly: true}
                - {name: registry, mountPath: /etc/registry, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: script
              configMap: {name: otlp-symbolizer-upload}
            - name: registry # an image pull secret, for private registries
              secret:
                secretName: otlp-symbolizer-registry
                optional: true
                items: [{key: .dockerconfigjson, path: config.json}]
            - name: scratch
              emptyDir: {}
