import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddplaunch.diagnosis.explain import Explanation, explain
from ddplaunch.diagnosis.scan import BLOCK, ENOUGH, FLOOD
from ddplaunch.diagnosis.table import load_table
from ddplaunch.diagnosis.verdict import diagnose
from ddplaunch.node.core.outcome import blame, fault

HEALTHY = Explanation(failed=False, cause=None, others=(), last_lines=())
OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
ECHO = "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.6]:41234"
WATCHDOG = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)"
EPILOGUE = ["terminated", "launcher-summary"]
STEP = "epoch 1 step 20 loss 0.693 lr 1e-4\n"


def explained(*parts):
    return explain(io.BytesIO("\n".join(parts).encode()))


def traceback(exception, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "t.py", line 9, in main', "    step()"]
    return "\n".join(prefix + line for line in [*lines, exception])


def epilogue(code=1):
    return "\n".join(
        [
            "W0102 api.py:900] Sending process 41 closing signal SIGTERM",
            f"E0102 api.py:874] failed (exitcode: {code}) local_rank: 1 (pid: 42) of binary: py",
            traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
            f"  exitcode  : {code} (pid: 42)",
        ]
    )


@pytest.mark.parametrize(
    "noise",
    [
        "",
        "[0] NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open shared object file",
        "gpu1:7:7 [0] NCCL INFO Call to connect returned Connection refused, retrying",
        "gpu1:7:7 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]",
        "gpu1:7:7 [0] NCCL WARN NET/IB : mlx5_2:1 Got async event : port error",
        "gpu1:7:7 [0] NCCL INFO comm 0x55 rank 0 nranks 8 cudaDev 0 - Abort COMPLETE",
        "[W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29400 "
        "(errno: 98 - Address already in use).",
        "[E socket.cpp:462] [c10d] The server socket has failed to listen on any local network "
        "address.",
        "[W102 socket.cpp:601] [c10d] The IPv6 network addresses of (gpu1, 29500) cannot be "
        "retrieved (gai error: -2 - Name or service not known).",
        "__init__.py:52: UserWarning: CUDA initialization: Found no NVIDIA driver on your system.",
        "WARNING: apex is missing (ModuleNotFoundError: No module named 'apex')",
        "CUDA out of memory at batch size 64, retrying with 32",
        "MeanAbsoluteError: 0.31",
        "gpu1:7:7 [0] misc/ibvwrap.cc:212 NCCL WARN Call to ibv_open_device failed",
        "The node 'gpu1_7_0' has failed to send a keep-alive heartbeat to the rendezvous 'job' "
        "due to an error of type RendezvousTimeoutError.",
        "Killed 3 idle environments",
        "HTTP Error 429 thrown while requesting HEAD https://huggingface.co/me/m/config.json",
        "Still waiting to acquire lock on /shared/hub/.locks/models--me--m/1f.lock",
        "df: /home/me/.triton/autotune: No such file or directory",
        "rm: cannot remove 'out/.nfs00000000a1b2c3d400000007': Device or resource busy",
        "job.sh: line 3: conda: command not found",
        "job.sh: line 4: cd: /scratch: No such file or directory",
        "THCudaCheck FAIL file=THCGeneral.cpp line=405 error=11 : invalid argument",
        "Exception ignored in: <function _Loader.__del__ at 0x7f>\n"
        + traceback("AssertionError: can only test a child process"),
        "--- Logging error ---\n" + traceback("TypeError: not all arguments converted"),
    ],
)
def test_a_healthy_log_gets_no_diagnosis(noise):
    assert explained(STEP, noise, STEP) == HEALTHY


@pytest.mark.parametrize("prefix", ["", "[rank1]: ", "[gpu1 1] [rank1]: ", "Jan 02 03:04 gpu | "])
@pytest.mark.parametrize(
    "exception", ["ValueError: bad label", "data.BadBatch: 7", "StopIteration"]
)
def test_an_unknown_failure_gets_its_own_last_lines(exception, prefix):
    result = explained(
        traceback(ECHO, "[rank0]: "), traceback(exception, prefix), traceback(ECHO), epilogue()
    )
    assert result.failed and result.cause is None
    assert result.last_lines[-2:] == (f"{prefix}    step()", prefix + exception)
    assert [other.id for other in result.others] == ["peer-died", *EPILOGUE]


def test_a_coloured_traceback_is_read():
    result = explained(traceback("\x1b[1;35mValueError\x1b[0m: \x1b[35mbad label\x1b[0m"))
    assert result.last_lines[-1] == "ValueError: bad label"


def test_a_death_without_an_exception_gets_the_lines_before_it():
    result = explained(STEP, "giving up", "ended by SIGABRT")
    assert result.failed and result.cause is None
    assert result.last_lines[-2:] == ("giving up", "ended by SIGABRT")


def test_a_cause_beats_its_echoes_in_either_order():
    for log in ([ECHO, WATCHDOG, OOM], [OOM, WATCHDOG, ECHO]):
        result = explained(*log, epilogue())
        assert result.cause.id == "gpu-out-of-memory"
        assert [o.id for o in result.others] == ["collective-timeout", "peer-died", *EPILOGUE]


def test_a_log_of_echoes_says_so():
    cause = explained(traceback(ECHO), traceback(ECHO), epilogue()).cause
    assert (cause.id, cause.echo, cause.line, cause.line_number, cause.count) == (
        ("peer-died", True, ECHO, 4, 2)
    )


def test_a_vague_failure_yields_to_an_exception_that_came_first_or_ended_a_rank():
    own = traceback("ValueError: bad label")
    assert explained(own, WATCHDOG).cause is None
    assert explained(WATCHDOG, epilogue(-6), own, epilogue()).cause is None
    assert explained(WATCHDOG, epilogue(-6), own).cause.id == "collective-timeout"


def test_an_exception_that_was_turned_into_a_known_one_is_not_the_cause():
    result = explained(
        traceback("KeyError: 'x'"),
        "\nDuring handling of the above exception, another exception occurred:\n",
        traceback("ModuleNotFoundError: No module named 'x'"),
    )
    assert result.cause.id == "module-missing"


def test_a_log_that_ends_on_a_warning_is_that_of_a_hung_job():
    retries = ["NCCL INFO Call to connect returned Connection refused, retrying"] * 20
    assert explained(*retries).cause.id == "peer-refuses"
    assert explained(*retries, STEP) == HEALTHY


def test_a_warning_is_the_cause_when_it_is_the_jobs_last_word():
    taken = "[E socket.cpp:462] [c10d] The server socket has failed to listen on any local address."
    assert explained(taken).cause.id == explained(taken, traceback("")).cause.id == "port-in-use"
    assert explained(taken, traceback("ValueError: bad label")).cause is None


def test_the_innermost_frame_places_an_error_that_says_nothing():
    start = "Traceback (most recent call last):"
    store = '  File "rendezvous.py", line 9, in _create_c10d_store\n    return TCPStore('
    own = '  File "t.py", line 9, in main\n    step()'
    assert explained(start, own, store).cause.id == "store-error"
    assert explained(start, own, store, "RuntimeError: ?", epilogue()).cause.id == "store-error"
    echo = explained(start, own, store, ECHO)
    assert (echo.cause.id, echo.others) == ("peer-died", ())
    assert explained(start, store, own, own, "RuntimeError: ?").cause is None


def test_an_interrupt_says_where_a_job_waited_to_start():
    waiting = '  File "distributed_c10d.py", line 222, in _store_based_barrier\n    time.sleep(1)'
    assert explained(waiting, "KeyboardInterrupt").cause.id == "interrupted-while-joining"
    assert explained(traceback("KeyboardInterrupt")).cause.id == "interrupted"
    assert explained(waiting, "ValueError: bad label").cause is None


def test_a_log_that_is_cut_within_a_traceback_has_failed():
    assert explained(STEP, traceback("")).failed


def test_a_rank_that_exits_with_a_message_keeps_its_last_words():
    result = explained("no such data set", epilogue())
    assert result.cause.echo and "no such data set" in result.last_lines


def test_the_exit_barrier_is_not_taken_for_a_missing_rank():
    result = explained("Error waiting on exit barrier.", traceback("RuntimeError: Socket Timeout"))
    assert (result.cause.id, result.others) == ("exit-barrier", ())


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [
        ("ended by SIGKILL", "killed"),
        ("ended by SIGSEGV", "segmentation-fault"),
        ("ended by SIGBUS", "shared-memory-full"),
        ("ended by SIGTERM", "terminated"),
        ("ended by SIGKILL\nout-of-memory kill recorded by the cgroup", "host-out-of-memory"),
        ("ended by SIGKILL\n[81.2] Out of memory: Killed process 7 (python)", "host-out-of-memory"),
        (f"{WATCHDOG}\nended by SIGABRT\nNVRM: Xid (PCI:0000:3b:00): 48, DBE", "gpu-memory-fault"),
        ("RuntimeError: CUDA error: unknown error\nNVRM: Xid (PCI:0:3b): 79,", "gpu-off-the-bus"),
        ("ended by SIGKILL\ndisk full: 0 MB free under /data", "killed"),
        ("OSError: write failed\ndisk full: 0 MB free under /data", "disk-full"),
        ("ended by SIGBUS\n/dev/shm full: 0 MB free of 64 MB", "shared-memory-full"),
    ],
)
def test_a_nodes_evidence_is_understood(evidence, cause):
    assert explained(STEP, evidence).cause.id == cause


@pytest.mark.parametrize(
    "evidence",
    [
        "disk full: 3 MB free under /data",
        "/dev/shm full: 1 MB free of 64 MB",
        *(f"NVRM: Xid (PCI:0000:3b:00): {xid}, pid=7" for xid in (13, 32, 48, 79)),
        "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
    ],
)
@pytest.mark.parametrize(
    ("exception", "cause"),
    [
        ("ValueError: bad label", None),
        ("ModuleNotFoundError: No module named 'x'", "module-missing"),
    ],
)
def test_a_nodes_evidence_does_not_beat_an_unrelated_exception(evidence, exception, cause):
    end = {**fault("node", "gpu1", 0, exception), "kind": "rank", "rank": 0, "code": 1}
    end.update(tail=traceback(exception), evidence=[evidence])
    verdict = diagnose(blame([end], [], 0, 1, []))
    causes = {failure.id: failure.cause for failure in load_table().failures}
    assert (verdict.cause, verdict.evidence) == (causes.get(cause), (evidence,))


@pytest.mark.parametrize(
    "end",
    [
        '[rank3]:   File "t.py", line 9, in main\n[rank3]:     step()',
        "frame #6: <unknown function> + 0x52a118d (0x7f241e22518d in libtorch_cpu.so)",
        "│ ❱ 45 │   args.func(args)   │",
    ],
)
def test_a_log_that_ends_among_frames_has_failed_without_a_guess(end):
    result = explained(STEP, end)
    assert result.failed and result.cause is None
    assert explained(end, *[STEP] * 3) == HEALTHY


@pytest.mark.parametrize(
    "prefix", ["(Core pid=3) ERROR 04-11 22:28:52 [core.py:11] ", "[1,5]<stderr>:"]
)
def test_a_frameworks_afterword_does_not_hide_the_exception(prefix):
    afterword = traceback("RuntimeError: Engine core initialization failed. See root cause above.")
    result = explained(prefix + "ValueError: bad label", afterword)
    assert result.cause is None and result.last_lines[-1].endswith("bad label")


@pytest.mark.parametrize("filler", ["x", "\n", "x\r\n"])
def test_a_sign_is_found_across_a_block_boundary(filler):
    for before in range(2 * BLOCK - len(OOM) - 3, 2 * BLOCK + 3, 3):
        start = filler * (before // len(filler))
        cause = explained(start + OOM + filler * 3 * BLOCK).cause
        assert (cause.id, cause.count) == ("gpu-out-of-memory", 1)
        assert cause.line_number == start.count("\n") + 1
        assert "CUDA out of memory" in cause.line


def test_a_cause_is_found_within_a_flood_of_echoes():
    flood = [traceback(ECHO)] * 10 * ENOUGH
    result = explained(*flood, OOM, *flood)
    assert (result.cause.id, result.cause.line_number) == ("gpu-out-of-memory", 40 * ENOUGH + 1)
    assert result.others[0].count >= ENOUGH


def test_a_flood_of_many_failures_is_not_counted_out_and_hides_no_new_one():
    gravest, *others = (failure.example for failure in load_table().failures)
    flood = others * (2 * FLOOD // len(others))
    result = explained(*flood, gravest, *[STEP] * BLOCK)
    assert (result.cause.line, result.cause.line_number) == (gravest, len(flood) + 1)
    assert result.others[0].count < flood.count(others[0])


def test_an_exception_is_found_after_a_flood_of_them():
    result = explained(*[traceback("KeyError: 'x'")] * 10 * ENOUGH, traceback("ValueError: last"))
    assert result.last_lines[-1] == "ValueError: last"


@pytest.mark.parametrize("text", ["x", STEP, ECHO + "\n", ECHO + " "])
def test_memory_does_not_grow_with_the_log(text):
    stream = io.BytesIO(text.encode() * (20_000_000 // len(text)))
    explained(OOM)
    tracemalloc.start()
    try:
        explain(stream)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@given(st.lists(st.binary() | st.sampled_from([b"\n", b"\r", b"\x1b[", traceback("").encode()])))
def test_any_bytes_give_text_that_is_safe_to_show(pieces):
    result = explain(io.BytesIO(b"".join(pieces) + b"\n" + OOM.encode()))
    assert not any(c in line for line in result.last_lines for c in "\x1b\r\n\0")
    assert result.cause.id == "gpu-out-of-memory"


MISSING = "FileNotFoundError: [Errno 2] No such file or directory: "
NFS_LEFTOVER = "OSError: [Errno 16] Device or resource busy: '.nfs00000000a1b2c3d400000007'"
NO_LIBRARY = "cannot open shared object file: No such file or directory"
NOT_BUILT = f"ImportError: /c/torch_extensions/py311/op/op.so: {NO_LIBRARY}"
TOO_MANY = "requests.exceptions.HTTPError: 429 Client Error: Too Many Requests for url: https://"


@pytest.mark.parametrize(
    ("exception", "cause"),
    [
        (MISSING + "'/tmp/torchinductor_me/ab/k.py.7' -> 'k.py'", "compile-cache-race"),
        ("OSError: /tmp/torchinductor_me/ab/k.so: file too short", "compile-cache-race"),
        (f"ImportError: /h/.triton/cache/1f/launcher.so: {NO_LIBRARY}", "compile-cache-race"),
        ("OSError: [Errno 116] Stale file handle: '/h/.triton/cache/1f'", "compile-cache-race"),
        (MISSING + "'/c/json/0.0.0/1f/cache-0123456789abcdef.arrow'", "download-cache-race"),
        (MISSING + "'out/tmp-checkpoint-50' -> 'out/checkpoint-50'", "ranks-share-a-file"),
        (MISSING + "'out/checkpoint-50/trainer_state.json'", "file-on-another-node"),
        (MISSING + "'d/text_train_indexmap_9ns_doc_idx.npy'", "file-on-another-node"),
        ("ValueError: Can't find a valid checkpoint at out/checkpoint-50", "file-on-another-node"),
        ("urllib.error.HTTPError: HTTP Error 403: rate limit exceeded", "rate-limited"),
        # Their look-alikes, which one process can cause by itself.
        (MISSING + "'/home/me/triton/data.csv'", "file-missing"),
        (MISSING + "'models/m/mp_rank_00_model_states.pt'", "file-missing"),
        (MISSING + "'/tmp/a.csv' -> 'data/a.csv'", "file-missing"),
        (MISSING + r"'C:\\me\\torchinductor_me\\k.py'", "file-missing"),
        (f"ImportError: libcudart.so.12: {NO_LIBRARY}", "library-mismatch"),
        ("PermissionError: [Errno 13] Permission denied: '/.triton/cache'", "permission-denied"),
        ("OSError: [Errno 28] No space left on device: '/c/1f.incomplete'", "disk-full"),
        ("OSError: [Errno 122] Disk quota exceeded: '/h/.triton/cache/1f'", "quota-exceeded"),
        ("ModuleNotFoundError: No module named 'transformers_modules.m-1'", "module-missing"),
        ("openai.RateLimitError: Error code: 429 - Too Many Requests", None),
        ("OSError: [Errno 38] Function not implemented: 'link'", None),
    ],
)
def test_faults_of_shared_files_are_told_from_ordinary_ones(exception, cause):
    found = explained(traceback(exception, "[rank9]: ")).cause
    assert (found and found.id) == cause


def test_a_rate_limit_is_found_behind_the_errors_that_it_is_turned_into():
    chain = "\nThe above exception was the direct cause of the following exception:\n"
    offline = "OSError: We couldn't connect to 'https://huggingface.co' to load this file"
    log = traceback(TOO_MANY + "huggingface.co/me/m"), chain, traceback(offline), epilogue()
    assert explained(*log).cause.id == "rate-limited"


def test_the_rank_that_built_an_extension_knows_best_why_it_is_missing():
    failed = traceback("RuntimeError: Error building extension 'op'")
    assert explained(traceback(NOT_BUILT), failed).cause.id == "extension-build"


def test_an_nfs_leftover_is_the_cause_only_if_nothing_else_is():
    leftover = traceback(NFS_LEFTOVER)
    assert explained(leftover, epilogue()).cause.id == "file-in-use"
    assert explained(leftover, WATCHDOG, epilogue(-6)).cause.id == "collective-timeout"
    for log in ([leftover, traceback("KeyError: 'x'")], [traceback("KeyError: 'x'"), leftover]):
        result = explained(*log, epilogue())
        assert result.cause is None and result.last_lines[-1] == "KeyError: 'x'"
