import os
import signal

import hypothesis
import matplotlib
import pytest

matplotlib.use("agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process starts by ignoring Ctrl-C
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("ORDERPARAMS_NO_SKIPS"):
        report.outcome = "failed"
    return report
