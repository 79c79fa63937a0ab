"""CUDA graphs in Nsight's SQLite, and rocprofv3's SQLite. The databases are synthetic, in the tools' schemas."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

CUPTI = "CUPTI_ACTIVITY_KIND"


def database(tables):
    with contextlib.closing(sqlite3.connect("trace.db")) as connection, connection:
        for name, (columns, rows) in tables.items():
            connection.execute(f"CREATE TABLE {name} ({columns})")
            connection.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", rows)
    return Path("trace.db")


def replays():
    """Ten times a 10 us kernel and a 970 us graph, every 1,000 us."""
    steps = [(n * 1_000_000, 2 * n) for n in range(10)]
    calls = [(t + 2000 * n, t + 2000 * n + 1000, key + n, 2 + n) for t, key in steps for n in (0, 1)]
    return {
        "StringIds": ("id, value", [(1, "scale"), (2, "cudaLaunchKernel_v7000"), (3, "cudaGraphLaunch_v10000")]),
        f"{CUPTI}_RUNTIME": ("start, end, correlationId, nameId", calls),
        f"{CUPTI}_KERNEL": ("start, end, correlationId, shortName", [(t + 5000, t + 15_000, k, 1) for t, k in steps]),
        f"{CUPTI}_GRAPH_TRACE": (
            "start, end, correlationId, graphId",
            [(t + 15_000, t + 985_000, k + 1, 4) for t, k in steps],
        ),
    }


def test_a_cuda_graph_keeps_the_gpu_busy_and_hides_its_kernels(diagnose):
    found = diagnose(database(replays()))
    assert found["devices"][0]["busy_fraction"] == pytest.approx(9800 / 9980, abs=1e-4)
    assert (found["bottleneck"], found["kernels"]["count"], found["kernels"]["launches"]) == ("gpu", None, 20)
    assert found["top_kernels"][0]["name"] == "CUDA graph 4"
    assert "--cuda-graph-trace=node" in " ".join(found["notes"])


def test_graphs_whose_work_is_not_on_record_get_no_verdict(diagnose):
    tables = replays()
    del tables[f"{CUPTI}_GRAPH_TRACE"]
    found = diagnose(database(tables))
    assert (found["bottleneck"], found["recommendations"]) == ("unknown", [])
    assert "10 graph replays" in " ".join(found["notes"])


def rocpd(schema):
    """A copy from 10 to 12 us, and kernels from 12 to 20 and from 50 to 60 us. The second is launched at 45."""
    tables = {
        "string": ("id, string", [(1, "HIP_RUNTIME_API_EXT"), (2, "hipLaunchKernel"), (3, "HSA_CORE_API")]),
        "info_agent": ("id, type, product_name", [(0, "CPU", "EPYC"), (2, "GPU", "AMD Instinct MI300X")]),
        "info_kernel_symbol": ("id, display_name, kernel_name", [(1, "gemm(float*)", "_Z4gemmPf.kd")]),
        "event": ("id, category_id, stack_id", [(1, 1, 7), (2, 1, 8), (3, 0, 7), (4, 0, 8), (5, 3, 8)]),
        "track": ("id, agent_id", [(2, 2)]),
    }
    timed = {
        "kernel_dispatch": ("event_id, kernel_id", [(12, 20, 3, 1), (50, 60, 4, 1)]),
        "memory_copy": ("src_agent_id, dst_agent_id", [(10, 12, 2, 0)]),
        "region": ("event_id, name_id", [(1, 2, 1, 2), (45, 46, 2, 2), (3, 4, 5, 3)]),
    }
    for name, (columns, rows) in timed.items():
        if schema == 3:
            tables[name] = (f"agent_id, start, end, {columns}", [(2, a * 1000, b * 1000, *r) for a, b, *r in rows])
        else:
            tables[name] = (f"track_id, start_id, end_id, {columns}", [(2, *row) for row in rows])
            tables["timestamp"] = ("id, value", [(n, n * 1000) for n in range(61)])
    return database({f"rocpd_{name}_0000_abcd": table for name, table in tables.items()})


@pytest.mark.parametrize("schema", [3, 4])
def test_rocprofv3_sqlite(diagnose, schema):
    found = diagnose(rocpd(schema))
    assert (found["trace"]["format"], found["trace"]["gpu"]) == ("rocprofv3-sqlite", "AMD Instinct MI300X")
    assert (found["kernels"]["count"], found["kernels"]["time_us"], found["kernels"]["launches"]) == (2, 18, 2)
    (device,) = found["devices"]
    assert (device["id"], device["busy_us"], device["exposed_copy_us"]) == (2, 20, 2)
    assert device["idle_us"]["host_wait"] == 30


def test_another_programs_database_is_not_called_nsights(refused):
    line = refused("diagnose", database({"KERN": ("a", [(1,)])}))
    assert "results.csv" in line
