"""Certificates made as docs/cluster.md tells users to make them."""

import subprocess


def make_certificate(directory, name):
    """Write NAME.crt, which is self-signed for the host NAME, and NAME.key."""
    directory.mkdir(exist_ok=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
    command += f" -subj /CN={name} -addext subjectAltName=DNS:{name} -keyout {name}.key -out {name}.crt"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    (directory / f"{name}.key").chmod(0o644)
