import pytest

from ddplaunch.units import size


@pytest.mark.parametrize(
    ("amount", "decimal", "binary"),
    [
        (0, "0 B", "0 B"),
        (1000, "1.0 kB", "1000 B"),
        (64 << 20, "67.1 MB", "64 MiB"),
        (3 << 29, "1.6 GB", "1.5 GiB"),
        (2000 << 40, "2199.0 TB", "2000 TiB"),
    ],
)
def test_size(amount, decimal, binary):
    assert (size(amount), size(amount, binary=True)) == (decimal, binary)
