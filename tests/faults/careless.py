"""The stage with one flaw, for the checker to find."""

import sys

COMMITS_EARLY = [sys.executable, "-m", __name__, "commits-early"]  # what it has fetched, finished or not
NEVER_DEFERS = [sys.executable, "-m", __name__, "never-defers"]
FORGETS_FINISHED = [sys.executable, "-m", __name__, "forgets-finished"]  # its commits list no offsets

if __name__ == "__main__":
    from pipeline.cli.main import main
    from pipeline.kafka.offsets import OffsetWindow
    from symbolizer.pool.finder import Finder

    if (flaw := sys.argv.pop(1)) == "never-defers":
        Finder.pending = lambda *_, **__: []
    else:
        OffsetWindow._finished = lambda *_: ()
    if flaw == "commits-early":
        OffsetWindow.commit_point = lambda _, position: position
    main()
