"""Build the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

settings = ConfigParser(interpolation=None)
settings.read("settings.ini", encoding="utf-8")
package = settings["package"]

setup(
    name=package["name"],
    version=package["version"],
    description=package["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=package["author"],
    license_expression=package["license"],
    keywords=package["keywords"],
    python_requires=package["python"],
    install_requires=package["requirements"].strip().splitlines(),
    extras_require={name: needs.strip().splitlines() for name, needs in settings["extras"].items()},
    packages=find_packages(include=["fred_nb*"]),
    package_data={
        "fred_nb": ["py.typed", "background.npz", "reference_files.csv.gz", "templates/*", "error_rates/*.csv"]
    },
    entry_points={"console_scripts": ["fred = fred_nb.cli:main"], "nbdev": ["fred_nb = fred_nb._modidx:d"]},
)
