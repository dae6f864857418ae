"""A botocore without the 400 services that no test calls. They are most of a zip, which every worker unpacks anew."""

import sys
import zipfile

from tests.deployed.support import run

SERVICES = {"cloudwatch", "dynamodb", "lambda", "logs", "s3", "secretsmanager", "sns", "sqs", "ssm", "sts"}


def write_small_botocore(folder):
    """Put its wheel in `folder`. Its build number makes pip prefer it to the whole one of the same version."""
    run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, "botocore")
    [path] = folder.glob("botocore-*.whl")
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(str(path).replace("-py3-", "-1-py3-"), "w") as small:
        for name in whole.namelist():
            parts = name.split("/")
            if parts[:2] != ["botocore", "data"] or len(parts) == 3 or parts[2] in SERVICES:
                small.writestr(name, whole.read(name))
    path.unlink()
