"""A pytest plugin for scripts/check-gpu. It skips whatever imports a module named in --lacking."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--lacking", default="", help="modules that are not installed, with commas")


def skip_if_lacking(report, config):
    for name in config.getoption("lacking").split(","):
        if (
            report.failed
            and f"ModuleNotFoundError: No module named '{name}'" in report.longreprtext
        ):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_if_lacking((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_if_lacking((yield), item.config)
