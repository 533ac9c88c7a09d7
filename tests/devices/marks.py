"""Marks that narrow the `device` fixture, which is otherwise the CPU, the stand-in and CUDA."""

import pytest

CUDA = pytest.param("cuda:0", marks=pytest.mark.cuda)

off_the_cpu = pytest.mark.parametrize("device", ["standin:0", CUDA], indirect=True)
"""For a test that compares the device with the CPU."""
on_hardware = pytest.mark.parametrize("device", ["cpu", CUDA], indirect=True)
"""For a test that would take too long on the stand-in."""
