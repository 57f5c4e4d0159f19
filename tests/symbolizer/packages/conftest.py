from tests.support.registry import fronts, log_in, registry  # noqa: F401
from tests.symbolizer.packages.unpacking import unpack  # noqa: F401
