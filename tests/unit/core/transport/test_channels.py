import socket
import subprocess
import sys

CLOSING = """
import sys
from thrust_rl import Admin
from thrust_rl_core.transport.channels import Endpoint
from thrust_rl_core.transport.keepalive import KeepAlive
from thrust_rl_core.transport.tls import ClientTls

sys.setswitchinterval(1e-5)
for _ in range(1000):
    KeepAlive(Endpoint(sys.argv[1], None, ClientTls.from_variables()), lambda: None).close()
with Admin(sys.argv[1]) as admin:
    pass
try:
    admin.status()
except ValueError as error:
    print(error)
"""


def test_a_channel_that_is_closed_at_any_moment_crashes_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        command = [sys.executable, "-c", CLOSING, f"127.0.0.1:{silent.getsockname()[1]}"]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    assert "closed" in ended.stdout
