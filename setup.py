"""Install the top-level folders under `zluda_trace`: their own names are taken on PyPI."""

from setuptools import find_packages, setup

FOLDERS = ["common", "tracer", "translate", "executor", "replay", "tui"]
FOUND = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])

setup(
    package_dir={f"zluda_trace.{folder}": folder for folder in FOLDERS},
    packages=[f"zluda_trace.{name}" for name in FOUND],
    include_package_data=False,
    package_data={"": ["**/*"]},
    exclude_package_data={"": ["*.pyc"]},
)
