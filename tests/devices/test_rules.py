"""What the other tests take CUDA to refuse and to wait for. On a GPU, this checks the stand-in."""

import pytest
import torch

from tests.devices.marks import off_the_cpu
from tests.devices.support import waits_in

pytestmark = off_the_cpu
HOST = torch.ones(3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ones: ones + HOST,
        lambda ones: HOST @ ones,
        lambda ones: torch.cat([ones, HOST]),
        lambda ones: torch.tensor(1.0).add_(ones.sum()),
        lambda ones: ones.gather(0, HOST.long()),
        lambda ones: HOST[ones.long()],
        lambda ones: ones.index_put_([ones.long()], HOST),
        lambda ones: ones.numpy(),
    ],
)
def test_mixing_a_device_with_the_host_is_refused(mistake, device):
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)cpu"):
        mistake(torch.ones(3, device=device))


@pytest.mark.parametrize(
    ("use", "waits"),
    [
        (lambda ones: (ones * torch.tensor(2.0)).cumsum(0)[ones.long()], False),
        (lambda ones: HOST.to(ones.device, non_blocking=True), False),
        (lambda ones: ones.sum().item(), True),
        (lambda ones: bool(ones.any()), True),
        (lambda ones: ones.tolist(), True),
        (lambda ones: ones.new_tensor([1.0]), True),
        (lambda ones: ones[[0, 1]], True),
        (lambda ones: ones[HOST.long()], True),
        (lambda ones: ones[ones > 0], True),
        (lambda ones: ones.nonzero(), True),
        (lambda ones: torch.linalg.cholesky(ones.diag()), True),
    ],
)
def test_what_makes_the_host_wait(use, waits, device):
    ones = torch.ones(3, device=device)
    assert bool(waits_in(lambda: use(ones), device)) == waits


def test_a_recurrent_layer_has_no_gradient_outside_training(device):
    states, _ = torch.nn.GRU(3, 2).to(device).eval()(torch.ones(4, 1, 3, device=device))
    with pytest.raises(RuntimeError, match="training mode"):
        states.sum().backward()
