"""Each caller of the chart workers gets its own result, whatever happens to other calls."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from reportgen.charts.worker_pool import Worker, WorkerPool
from reportgen.errors import WriteError

PRELUDE = """
import ctypes, multiprocessing, signal, subprocess, threading, time
from pathlib import Path
import reportgen

def build_report(customer):
    miss_count = 3 + 4 * len(customer)
    truth, predicted = [1] * 40 + [0] * 60, [0] * miss_count + [1] * 45 + [0] * (55 - miss_count)
    return reportgen.build(truth=truth, predicted=predicted, title=customer, sections=["outcomes", "baselines"])

def render_report(customer, stem):
    paths = [Path(f"{stem}.html"), Path(f"{stem}.pdf")]
    build_report(customer).save(*paths)
    return [path.read_bytes() for path in paths]
"""


def run_script(script, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    completed = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | environment, check=False
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


@pytest.fixture
def worker():
    worker = Worker("compiler")
    yield worker
    worker.shut_down()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
@pytest.mark.parametrize("interrupted_thread", ["main", "background"])
def test_an_interrupted_save_never_affects_the_next_report(interrupted_thread):
    output = run_script(
        """
        import os
        expected = render_report("Beta", "alone")
        start = time.perf_counter()
        build_report("Al").save("a.pdf")
        duration, interruptions = time.perf_counter() - start, []

        def raise_timeout(*_):
            raise TimeoutError

        def save_until_interrupted(report):
            try:
                is_saving.set()
                report.save("a.pdf")
                # Every run is interrupted, so that no exception arrives during the comparison.
                while True:
                    time.sleep(0.001)
            except (TimeoutError, reportgen.WriteError):
                interruptions.append(1)

        signal.signal(signal.SIGALRM, raise_timeout)
        is_saving, concurrent_results = threading.Event(), []
        for step in range(1, 13):
            report, delay = build_report("Al"), duration * step / 12
            is_saving.clear()
            concurrent = threading.Thread(target=lambda: concurrent_results.append(render_report("Beta", "concurrent")))
            if step % 3 == 0:
                concurrent.start()
            if os.environ["INTERRUPTED_THREAD"] == "main":
                signal.setitimer(signal.ITIMER_REAL, delay)
                save_until_interrupted(report)
            else:
                thread = threading.Thread(target=save_until_interrupted, args=[report])
                thread.start()
                is_saving.wait()
                time.sleep(delay)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(TimeoutError))
                thread.join()
            assert render_report("Beta", "next") == expected, step
            if step % 3 == 0:
                concurrent.join()
        print(len(interruptions), concurrent_results == [expected] * 4)
        """,
        INTERRUPTED_THREAD=interrupted_thread,
    )
    assert output.split() == ["12", "True"]


@pytest.mark.slow
def test_concurrent_threads_share_two_workers():
    output = run_script(
        """
        import sys
        spawned = []
        sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and spawned.append(arguments))
        barrier, results = threading.Barrier(6), {}

        def render_concurrently(customer):
            barrier.wait()
            results[customer] = render_report(customer, customer)

        threads = [threading.Thread(target=render_concurrently, args=["x" * length]) for length in range(1, 7)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(len(spawned), sum(result == render_report(customer, "alone") for customer, result in results.items()))
        """
    )
    assert output.split() == ["2", "6"]


@pytest.mark.slow
def test_output_during_worker_start_up_is_ignored():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('Welcome', flush=True)")
    output = run_script("print(render_report('Al', 'r')[1][:4])", PYTHONPATH=str(Path("site").absolute()))
    assert output.split() == ["Welcome", "b'%PDF'"]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_daemonic_process_can_render():
    script = "print(multiprocessing.get_context('fork').Pool(1).apply(render_report, ['Al', 'r'])[1][:4])"
    assert run_script(script).strip() == "b'%PDF'"


@pytest.mark.slow
def test_a_worker_exception_keeps_its_type_and_traceback(worker):
    process_id = worker.call_function(os.getpid)
    with pytest.raises(AttributeError, match=r"(?s)In the worker process.*textwrap\.py"):
        worker.call_function(textwrap.fill, 5)
    assert worker.call_function(os.getpid) == process_id


@pytest.mark.slow
def test_a_worker_that_exits_is_replaced(worker):
    with pytest.raises(WriteError, match="exit status 7"):
        worker.call_function(os._exit, 7)
    assert worker.call_function(abs, -2) == 2


@pytest.mark.slow
def test_a_chart_failure_is_a_write_error_with_its_cause():
    pool = WorkerPool()
    with pytest.raises(WriteError, match="could not be rendered") as raised:
        pool.submit_chart("not a chart").result()
    pool.compiler.shut_down()
    pool.renderer.shut_down()
    assert "In the worker process" in raised.value.__cause__.__notes__[0]
