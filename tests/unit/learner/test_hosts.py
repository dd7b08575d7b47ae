"""What GPU hosts and Windows do otherwise, with the device or the system call faked."""

import contextlib
import socket
from functools import partial
from pathlib import Path

import pytest
import torch

from thrust_rl_core import files
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_learner.runtime import cuda, devices, process, torch_group
from thrust_rl_learner.runtime.group import GroupBroken
from thrust_rl_learner.server.grpc_server import PortBusy, check_can_bind


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.fixture
def old_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_driver_version", lambda: "12.2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", failing(RuntimeError("CUDA error: no kernel image\nSearch for it")))


def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_with_the_reason(old_gpu, caplog):
    assert devices.choose_device("auto") == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(UsageError, match=r"no kernel image.*driver 580 and compute capability 7\.5"):
        devices.choose_device("cuda")


@pytest.mark.parametrize("cause", ["out of memory", "CUDA-capable device(s) is/are busy or unavailable"])
def test_a_gpu_that_is_taken_for_now_is_worth_a_restart(old_gpu, monkeypatch, cause):
    monkeypatch.setattr(torch, "ones", failing(RuntimeError(f"CUDA error: {cause}")))
    with pytest.raises(ThrustError, match="cannot run a kernel") as failure:
        devices.choose_device("cuda")
    assert failure.value.exit_code == 1


def test_convolutions_keep_full_precision_whatever_the_user_had_set(monkeypatch, request):
    monkeypatch.setattr(devices, "_obstacle", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    for operators, precision in ((torch.backends.cudnn.rnn, "ieee"), (torch.backends.cudnn.conv, "tf32")):
        request.addfinalizer(partial(setattr, operators, "fp32_precision", operators.fp32_precision))
        operators.fp32_precision = precision
    with process._restorations:
        assert devices.choose_device("cuda") == "cuda:0"
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_no_graph_is_replayed_once_another_has_been_destroyed(monkeypatch):
    class Graph:
        workspaces = 0

        def __init__(self):
            self.workspace = Graph.workspaces

        def __del__(self):
            Graph.workspaces += 1

        def replay(self):
            assert self.workspace == Graph.workspaces

    monkeypatch.setattr(cuda, "_graphs", {})
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: contextlib.nullcontext())
    members = [cuda.Captured(lambda: 7, "cpu") for _ in range(3)]
    while members:
        assert all(member() == 7 for _ in range(5) for member in members)
        assert all(member.is_captured for member in members)
        members.pop()


@pytest.mark.parametrize(("device", "backend"), [("cpu", "gloo"), ("cuda:0", "cpu:gloo,cuda:nccl")])
def test_a_group_names_nccl_only_if_it_trains_on_gpus(old_gpu, monkeypatch, device, backend):
    named = []
    monkeypatch.setattr(torch_group.dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch_group.dist, "init_process_group", lambda name, **options: named.append(name))
    monkeypatch.setattr(
        torch_group, "rendezvous", lambda *_, **__: iter([(torch_group.dist.HashStore(), 0, 2)])
    )
    torch_group.TorchGroup(1, device)
    assert named == [backend]


@pytest.mark.parametrize(
    ("cause", "told"),
    [("NCCL error: unhandled system error", "/dev/shm"), ("Connection reset", "lost another")],
)
def test_a_fault_of_nccl_is_not_called_a_lost_learner(monkeypatch, cause, told):
    monkeypatch.setattr(torch_group, "rendezvous", failing(RuntimeError(cause)))
    with pytest.raises(GroupBroken, match=told):
        torch_group.TorchGroup(1)


def test_a_failed_capture_tells_its_cause_and_not_its_consequence(monkeypatch, caplog):
    @contextlib.contextmanager
    def graph(*arguments, **options):
        try:
            raise RuntimeError("operation not permitted when stream is capturing")
        finally:
            raise RuntimeError("operation failed due to a previous error")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", object)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    captured = cuda.Captured(lambda: 7, "cpu")
    assert [captured() for _ in range(5)] == [7] * 5
    assert "operation not permitted" in caplog.text


def test_a_port_that_the_system_reserves_counts_as_busy(monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", failing(PermissionError(13, "forbidden")))
    with pytest.raises(PortBusy, match="the system reserves"):
        check_can_bind("127.0.0.1:50051")


def test_a_file_is_replaced_once_a_scanner_lets_go_of_it(tmp_path, monkeypatch):
    outcomes = iter([failing(PermissionError())] * 2 + [Path.replace])
    monkeypatch.setattr(Path, "replace", lambda *paths: next(outcomes)(*paths))
    assert files.write_for_user(tmp_path / "file", b"new").read_bytes() == b"new"
