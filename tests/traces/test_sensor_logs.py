"""Sensor logs that hold more than one GPU, or more than one sitting."""

import random

import pytest

from tests.profiles import written


def log(rows):
    lines = [
        f"2026/01/{day:02} 10:{int(second // 60):02}:{second % 60:06.3f}, {name}, {busy} %, {watts} W"
        for day, second, name, busy, watts in rows
    ]
    return written("\n".join(["timestamp, name, utilization.gpu [%], power.draw [W]", *lines, ""]))


@pytest.mark.parametrize(("gpus", "interval", "stagger"), [(2, 1, 0.002), (2, 1, 0), (3, 5, 0.05), (8, 0.1, 0.003)])
def test_gpus_with_no_index_are_told_apart_by_their_place_in_a_poll(diagnose, gpus, interval, stagger):
    rows = [
        (1, poll * interval + gpu * stagger, "L4", *((100, 70) if gpu == 1 else (0, 12)))
        for poll in range(21)
        for gpu in range(gpus)
    ]
    found = diagnose(log(rows))
    sensors = found["telemetry"]
    assert (sensors["gpus"], sensors["gpu"], sensors["samples"], sensors["mean_power_w"]) == (gpus, "1", 21, 70)
    assert sensors["energy_j"] == pytest.approx(70 * 20 * interval, rel=1e-4)
    assert f"{gpus} GPUs" in " ".join(found["notes"])


@pytest.mark.parametrize("interval", [0.02, 1])
def test_one_gpu_polled_unevenly_stays_one(diagnose, interval):
    chance = random.Random(0)
    rows = [(1, (n + chance.uniform(0, 0.9)) * interval, "L4", 50, 40) for n in range(100)]
    assert diagnose(log(rows))["telemetry"]["samples"] == 100


def test_the_pause_between_two_sittings_uses_no_energy(diagnose):
    found = diagnose(log([(day, second, "L4", 90, 60) for day in (4, 5) for second in range(12)]))
    sensors = found["telemetry"]
    assert (sensors["gpus"], sensors["sittings"], sensors["duration_s"], sensors["energy_j"]) == (1, 2, 22, 1320)
    assert "2 sittings" in " ".join(found["notes"])


def test_seconds_since_1970_are_timestamps(diagnose):
    rows = "".join(f"{1762903990 + 60 * n}, 100\n" for n in range(6))
    assert diagnose(written(f"timestamp,power.draw\n{rows}"))["telemetry"]["energy_j"] == 30_000
