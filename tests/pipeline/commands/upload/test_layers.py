"""`upload` pulls an image's layer only when the store lacks one of its files."""

from tests.pipeline.commands.upload.in_process import command, upload
from tests.support.registry import fronts, log_in, registry  # noqa: F401
from tests.support.uploads import digests, stored_files


def test_a_layer_is_pulled_again_only_after_one_of_its_files_was_removed(fronts, program, store, tmp_path):  # noqa: F811
    front = fronts()
    image = f"docker://{front.host}/team/app:1"
    upload(image, "--dry-run", store=store)
    upload(image, store=store)
    assert front.pulls() == 4

    again = upload(image, "--require", "lines_and_inlines", store=store)

    assert front.pulls() == 4
    assert f"{image}!usr/app (joined to a file that offers lines and inlines)" in again.stdout
    assert {path.name for path in (tmp_path / "store" / "seen").iterdir()} == digests(program.stripped, program.debug)

    command("store", "remove", *digests(program.debug), store=store)
    upload(image, store=store)

    assert front.pulls() == 5
    assert stored_files(tmp_path / "store") == digests(program.stripped, program.debug)
