"""Deaths by their error's wording: live, from a log, and after the privacy filter. No GPU raised these texts."""

import pytest

from grpo_trace import frameworks
from grpo_trace.diagnosis.error_causes import CAUSES, WORDINGS, cause_of
from grpo_trace.i18n.catalog import templates
from grpo_trace.privacy.exceptions import public_message
from grpo_trace.privacy.own_words import is_own
from grpo_trace_collectors.accelerators import ACCELERATORS
from grpo_trace_model import observations as seen
from grpo_trace_model.journal import Facts, Raised
from tests.diagnosis.simulation import USER_FRAME, Simulation, pid_of
from tests.explain.answers import alarm, answer_to
from tests.explain.log_lines import PEER_GONE, SITE, summary, traceback

NCCL = (
    "DistBackendError: NCCL error in: /pytorch/NCCLUtils.cpp:94, unhandled {} error (run with NCCL_DEBUG=INFO for "
    "details), NCCL version 2.28.9\n{}\nLast error:\n"
)
NCCL_CUDA = NCCL.format("cuda", "ncclUnhandledCudaError: Call to CUDA function failed.")
NCCL_SYSTEM = NCCL.format(
    "system", "ncclSystemError: System call (e.g. socket, malloc) or external library call failed"
)
NO_CACHE = "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`"
FULL = "RuntimeError: CUDA error: out of memory"
ILLEGAL = "AcceleratorError: CUDA error: an illegal memory access was encountered"
ERRORS = [
    ("gpu_out_of_memory", FULL),
    ("gpu_out_of_memory", "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ("gpu_out_of_memory", "RuntimeError: Triton Error [CUDA]: out of memory"),
    ("gpu_out_of_memory", NCCL_CUDA + "Cuda failure 2 'out of memory'"),
    ("gpu_out_of_memory", NCCL_CUDA + "Failed to CUDA calloc async 608 bytes"),
    ("wake_up_out_of_memory", "RuntimeError: CUDA Error: out of memory at /workspace/csrc/cumem_allocator.cpp:62"),
    ("kv_cache_too_small", NO_CACHE),
    ("engine_out_of_memory", "ValueError: Free memory (9/79 GiB) is less than desired GPU memory utilization (0.9)"),
    ("engine_out_of_memory", "RuntimeError: CUDA out of memory occurred when warming up sampler with 256 dummy"),
    ("illegal_access", ILLEGAL),
    ("illegal_access", NCCL_CUDA + "Cuda failure 'an illegal memory access was encountered'"),
    ("gpu_ecc", "AcceleratorError: CUDA error: uncorrectable ECC error encountered"),
    ("gpu_link_error", "AcceleratorError: CUDA error: uncorrectable NVLink error detected during the execution"),
    ("shm_full", NCCL_SYSTEM + "Error while creating shared memory segment /dev/shm/nccl-AbC (size 9637888)"),
    ("host_out_of_memory", "OutOfMemoryError: Task was killed due to the node running low on memory."),
    ("cluster_start_failed", "Exception: The current node timed out during startup. This could happen because"),
    ("exception", "RuntimeError: out of resource: shared memory, Required: 131072, Hardware limit: 101376."),
    ("exception", "RuntimeError: CUDA Error: invalid argument at /workspace/csrc/cumem_allocator.cpp:62"),
    ("exception", NCCL_SYSTEM + "Error while attaching to shared memory segment /dev/shm/nccl-AbC (size 9637888)"),
]


def live(error, **facts):
    job = Simulation(2)
    job.train(3)
    job.observe(seen.ProcessFacts(time=job.now, pid=pid_of(1), facts=Facts(**facts)))
    for rank, text in enumerate((PEER_GONE, error)):
        raised = Raised(0, pid_of(rank), "fatal", *text.split(": ", 1), (USER_FRAME,))
        job.observe(seen.ExceptionSeen(time=job.now, pid=pid_of(rank), raised=raised, step=4, phase="forward"))
    job.observe(seen.JobEnded(time=job.now, code=1))
    [finding] = job.alarms
    return finding


@pytest.fixture
def explained(tmp_path):
    def explain(text):
        (tmp_path / "train.log").write_text(text)
        return alarm(answer_to(tmp_path / "train.log"))

    return explain


@pytest.mark.parametrize(("cause", "error"), ERRORS)
def test_an_error_has_one_cause_live_in_a_log_and_in_a_bundle(cause, error, explained):
    kind, text = error.split(": ", 1)
    logged = traceback(0, PEER_GONE) + traceback(1, error.replace("\n", "\n[rank1]: ")) + summary([1, 1], first=0)
    for finding in (live(error), explained(logged), live(f"{kind}: {public_message(text)}")):
        assert (finding.cause, finding.ranks) == (cause, (1,))


@pytest.mark.parametrize(("cause", "wording"), WORDINGS)
def test_each_wording_passes_the_privacy_filter_without_the_text_around_it(cause, wording):
    public = public_message(f"Alice {wording.replace('...', 'Alice')} Alice")
    assert (cause_of(public), "Alice" in public) == (cause, False)


def test_every_row_and_remedy_is_of_a_known_cause_and_its_flags_may_leave_the_machine():
    tables = [each.error_causes for each in (*ACCELERATORS, *frameworks.FRAMEWORKS)]
    remedies = [each.by_cause for trainer in frameworks.TRAINERS for each in trainer.flags.remedies]
    advice = {key for key in templates("en") if "advice" in key}
    of_learning = {key.replace("advice", "").strip(".").replace(".", "_") for key in advice} | {"all_masked"}
    assert {cause for table in tables for cause in table} <= set(CAUSES)
    assert {cause for table in remedies for cause in table} <= set(CAUSES) | of_learning
    assert all(is_own(flags) for table in remedies for remedy in table.values() for flags in remedy if flags)


@pytest.mark.parametrize(
    ("error", "packages", "trainer", "named", "not_named"),
    [
        (NO_CACHE, ("trl", "ms-swift"), "GRPOTrainer", "lower: --vllm_max_model_len.", "--vllm_max_model_length"),
        (NO_CACHE, ("trl",), "GRPOTrainer", "lower: --vllm_max_model_length.", "--sleep_level"),
        (FULL, ("ms-swift",), "GRPOTrainer", "--per_device_train_batch_size", "--micro_batch_size"),
        (FULL, ("ms-swift",), "MegatronGRPOTrainer", "--micro_batch_size", "--per_device_train_batch_size"),
        (FULL, (), "", "smaller batch", "--"),
    ],
)
def test_the_advice_is_in_the_flags_of_the_jobs_trainer(error, packages, trainer, named, not_named):
    advice = live(error, versions=tuple((name, "1") for name in packages), trainer=trainer).advice
    assert (named in advice, not_named in advice) == (True, False)


def test_a_pasted_traceback_shows_its_trainer(explained):
    finding = explained(traceback(1, NO_CACHE, [(f"{SITE}/trl/scripts/vllm_serve.py", 7, "llm_worker")], top=()))
    assert "lower: --max_model_len." in finding.advice


def test_an_illegal_access_is_said_to_be_reported_late():
    assert "asynchronously" in live(ILLEGAL).why


def test_the_watchdogs_error_in_a_log_has_the_cause_on_its_last_line(explained):
    lead = "[rank1]:[E1225 09:00:00.1 ProcessGroupNCCL.cpp:2057] [PG ID 0 PG GUID 0(default_pg) Rank 1] Process group "
    error = NCCL_CUDA.split(": ", 1)[1] + "Cuda failure 'out of memory'\n"
    finding = explained(f"{lead}watchdog thread terminated with exception: {error}" + summary([-15, -6], first=1))
    assert (finding.cause, finding.ranks) == ("gpu_out_of_memory", (1,))


@pytest.mark.parametrize(
    ("printed", "error", "cause"),
    [
        (
            "n1:7:9 [1] alloc.h:178 NCCL WARN Cuda failure 'out of memory'",
            NCCL_CUDA.split("\n")[0],
            "gpu_out_of_memory",
        ),
        ("n1:7:9 [1] alloc.h:178 NCCL WARN Cuda failure 'out of memory'", "KeyError: 'answer'", "exception"),
        (
            "Indexing.cu:699: block: [5,0,0], thread: [8,0,0] Assertion `i < size` failed.",
            "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED",
            "device_assert",
        ),
    ],
)
def test_a_line_that_native_code_printed_explains_its_own_vague_error(explained, printed, error, cause):
    assert explained(f"{printed}\n{traceback(1, error)}").cause == cause


def test_a_pasted_last_line_is_enough(explained):
    assert explained(NO_CACHE).cause == "kv_cache_too_small"


def test_an_engines_failure_has_the_cause_of_its_workers_error(explained):
    lines = traceback(None, NO_CACHE, [(f"{SITE}/vllm/v1/core/kv_cache_utils.py", 7, "check")], top=()).splitlines()
    worker = "".join(f"(EngineCore pid=5) ERROR 12-25 09:00:00 [core.py:7] {line}\n" for line in lines)
    finding = explained(worker + traceback(None, "RuntimeError: Engine core initialization failed."))
    assert finding.cause == "kv_cache_too_small"
