from pathlib import Path

import lit.formats


class FilesWithRunLines(lit.formats.ShTest):
    """Leaves out the files that are only inputs of other tests."""

    def getTestsInDirectory(self, *arguments):  # noqa: N802 - lit's name.
        for test in super().getTestsInDirectory(*arguments):
            if b"RUN:" in Path(test.getSourcePath()).read_bytes():
                yield test
