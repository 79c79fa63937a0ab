"""Synthetic traces, written from the formats' descriptions, whose figures can be worked out by hand."""

import json
import sqlite3
from pathlib import Path

EPOCH_US = 1_700_000_000_000_000


def event(category, name, start, duration, tid=1, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "pid": 1, "tid": tid, "args": args}


def kineto(path="trace.json", steps=4, kernels=10, kernel_us=5, period_us=50, name="sm90_gemm", first_us=0, copy_us=0):
    """Each op makes a 4 µs launch call, and its kernel starts 1 µs after that returns, or when the GPU is free."""
    events, now, free = [], EPOCH_US, 0
    for step in range(steps):
        began = now
        if step == 0:
            now += first_us
        for n in range(kernels):
            key, start = 100 * step + n, max(now + 6, free)
            free = start + kernel_us + copy_us
            events += [
                event("cpu_op", "aten::linear", now, 8),
                event("cpu_op", "aten::addmm", now, 7),
                event("cuda_runtime", "cudaLaunchKernel", now + 1, 4, correlation=key),
                event(
                    "kernel", name, start, kernel_us, 7, correlation=key, device=3, grid=[8, 1, 1], block=[128, 1, 1]
                ),
            ]
            if copy_us:
                events.append(
                    event("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", start + kernel_us, copy_us, 7, device=3)
                )
            now += period_us
        now = max(now, free)
        events.append(event("user_annotation", f"ProfilerStep#{step}", began, now - began))
        events.append(event("gpu_user_annotation", "not GPU work", began, now - began, 7))
    document = {"deviceProperties": [{"id": 3, "name": "Tesla T4"}], "traceEvents": events[::-1]}
    Path(path).write_text(json.dumps(document))
    return Path(path)


def onnxruntime(nodes, path="ort.json", runs=3):
    """`nodes` are (name, op, provider, microseconds, a kernel's name or None)."""
    events, now = [event("Session", "session_initialization", 0, 10)], 100
    for _ in range(runs):
        began = now
        for name, op, provider, duration, kernel in nodes:
            args = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
            events.append(event("Node", f"{name}_kernel_time", now, duration, **args))
            if kernel:
                events.append(event("Kernel", kernel, now + 1, duration // 2, -1, op_name=op, stream="7", grid_x="4"))
            now += duration
        events.append(event("Session", "model_run", began, now - began))
        now += 5
    Path(path).write_text(json.dumps(events))
    return Path(path)


def nsys(path="trace.sqlite"):
    """Two processes, on a GPU each, that both use the correlation ids 1 and 2."""
    database, kind = sqlite3.connect(path), "CUPTI_ACTIVITY_KIND"
    database.executescript(f"""
        CREATE TABLE StringIds (id, value);
        INSERT INTO StringIds VALUES (1, 'void gemm<int, 2>(float*)'), (2, 'cudaLaunchKernel_v7000');
        CREATE TABLE {kind}_KERNEL (start, end, deviceId, streamId, globalPid, correlationId, demangledName);
        CREATE TABLE {kind}_RUNTIME (start, end, globalTid, correlationId, nameId);
        CREATE TABLE NVTX_EVENTS (start, end, globalTid, text);
        INSERT INTO NVTX_EVENTS VALUES (0, 50000, 16777217, 'infer 1'), (50000, 120000, 16777217, 'infer 2');
    """)
    for device, second_call in ((0, 90_000), (1, 6000)):
        process = (device + 1) << 24
        for key, call, start in ((1, 1000, 10_000), (2, second_call, 100_000)):
            database.execute(
                f"INSERT INTO {kind}_RUNTIME VALUES (?, ?, ?, ?, 2)", (call, call + 4000, process + 1, key)
            )
            row = (start, start + 10_000, device, process, key)
            database.execute(f"INSERT INTO {kind}_KERNEL VALUES (?, ?, ?, 7, ?, ?, 1)", row)
    database.commit()
    database.close()
    return Path(path)


NSYS_CSV = """Processing [report.sqlite] with [cuda_gpu_trace.py]...
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Bytes (MB),Device,Ctx,Strm,Name
1000000,2000,5,,,,,,,0.5,Tesla T4 (0),1,7,[CUDA memcpy Host-to-Device]
1004000,3000,6,8,1,1,64,1,1,,Tesla T4 (0),1,7,"void gemm<int, 2>(float*, int)"
1007000,3000,7,8,1,1,64,1,1,,Tesla T4 (0),1,7,"void gemm<int, 2>(float*, int)"
"""
NSYS_SUMMARY = """Time (%),Total Time (ns),Instances,Avg (ns),Name
75.0,6000,2,3000.0,"void gemm<int, 2>(float*, int)"
25.0,2000,4,500.0,softmax_warp_forward
"""
ROCPROF_V1 = """"Index","KernelName","gpu-id","queue-id","grd","wgr","BeginNs","EndNs","DurationNs"
0,"Cijk_Alik(float*, int).kd",2,0,512,64,3599977333839958,3599977333845531,5573
1,"__amd_rocclr_copyBuffer.kd",2,0,512,64,3599977333897611,3599977333899612,2001
"""
ROCPROF_V3 = """"Kind","Agent_Id","Queue_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp"
"KERNEL_DISPATCH","Agent 4",1,"attn_fwd",1,8819330200010001,8819330200014001
"KERNEL_DISPATCH","Agent 4",2,"attn_fwd",2,8819330200012001,8819330200016001
"KERNEL_DISPATCH","Agent 4",1,"attn_fwd",3,8819330200066001,8819330200070001
"""
ROCPROF_CALLS = """"Domain","Function","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"
"HIP_RUNTIME_API","hipLaunchKernel",9,3,8819330200060001,8819330200063001
"""
SMI = (
    "timestamp, utilization.gpu [%], power.draw [W], clocks.current.sm [MHz], clocks_throttle_reasons.sw_power_cap\n"
    + "".join(
        f"2026/07/14 08:12:5{n}.500, 99 %, {100 + 20 * n}.50 W, {1200 if n > 2 else 1500} MHz, "
        f"{'Active' if n > 2 else 'Not Active'}\n"
        for n in range(6)
    )
)
DMON = """# gpu    pwr  gtemp     sm   pclk
# Idx      W      C      %    MHz
    0     60     40      0    345
    1    300      -     97   1700
"""
AMD_SMI = "'CTRL' + 'C' to stop watching output:\n" + json.dumps(
    [
        {
            "timestamp": 100 + n,
            "gpu": 0,
            "usage": {"gfx_activity": {"value": 95, "unit": "%"}},
            "power": {"socket_power": {"value": 500, "unit": "W"}, "throttle_status": "N/A"},
            "clock": {"gfx_0": {"clk": {"value": 1500 if n > 2 else 2100, "unit": "MHz"}}},
            "temperature": {"edge": "N/A", "hotspot": {"value": 95, "unit": "C"}},
            "mem_usage": "N/A",
        }
        for n in range(6)
    ],
    indent=4,
)


def rocprof_json(path="results.json"):
    def record(start, **more):
        return {
            "correlation_id": {"internal": start // 1000},
            "start_timestamp": start,
            "end_timestamp": start + 400,
            **more,
        }

    size = {"x": 64, "y": 1, "z": 1}
    info = {
        "kernel_id": 8,
        "agent_id": {"handle": 5},
        "queue_id": {"handle": 1},
        "grid_size": size,
        "workgroup_size": size,
    }
    tool = {
        "buffer_records": {
            "kernel_dispatch": [record(start, dispatch_info=info) for start in (1500, 2500)],
            "hip_api": [record(start, kind=0, operation=1, thread_id=9) for start in (1000, 2000)],
            "memory_copy": [record(2900, src_agent_id={"handle": 5}, dst_agent_id={"handle": 4})],
        },
        "agents": [
            {"id": {"handle": 4}, "type": 1},
            {"id": {"handle": 5}, "type": 2, "product_name": "AMD Instinct MI300X"},
        ],
        "kernel_symbols": [{"kernel_id": 8, "formatted_kernel_name": "attn_fwd"}],
        "strings": {"buffer_records": [{"kind": "HIP_RUNTIME_API", "operations": ["hipFree", "hipLaunchKernel"]}]},
    }
    Path(path).write_text(json.dumps({"rocprofiler-sdk-tool": [tool]}))
    return Path(path)


def written(content, path="log.csv"):
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(path)
