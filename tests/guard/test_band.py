import fcntl

from tests.guard.agent import wrapped
from tests.support import need, wait_for


def test_the_band_follows_the_lock_and_its_setting(one_gpu):
    assert one_gpu.gpulock("band").stdout == ""
    holder = one_gpu.hold(name="first").running()
    waiter = one_gpu.hold("--mem", "8g", name="second").queued()
    top, below = one_gpu.gpulock("band").stdout.splitlines()
    assert top.startswith("GPU 0") and "first" in top and "░" in top
    assert below.startswith("#1") and "second" in below and below.endswith("needs 8.0G")
    assert one_gpu.gpulock("band", "--line", env={"COLUMNS": "30"}).stdout == "GPU 1/1 held · 1 waiting\n"
    one_gpu.settings('band = "never"')
    assert one_gpu.gpulock("band").stdout == ""
    holder.finish()
    waiter.finish()
    one_gpu.settings('band = "always"')
    assert one_gpu.gpulock("band", "--line").stdout.startswith("GPU free ░")


def test_a_plain_flock_shows_in_tmux_and_stops_a_wrapped_line(one_gpu):
    assert one_gpu.is_free()
    assert one_gpu.gpulock("band", "--tmux").stdout == ""
    with (one_gpu.dir / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wait_for(lambda: "GPU 1/1 held" in one_gpu.gpulock("band", "--tmux").stdout)  # a read of /proc/locks can tear
        assert one_gpu.call("bash", "-c", wrapped(one_gpu, "seq 1 # gpu")).returncode == 75


def test_a_jobs_name_stays_text_in_a_real_status_bar(one_gpu, terminal):
    name = "#[fg=red]#(touch x)#{pid}#H ##[a 5%d"
    one_gpu.hold("--name", name).running()
    # A pane can't show its own server's status bar, so a second server runs inside it.
    (one_gpu.work / "tmux.conf").write_text(
        "set -g status-interval 1\nset -g status-right-length 90\n"
        "set -g status-right '#(gpulock band --tmux --width 90)'\n"
    )
    inner = f"env -u TMUX {need('tmux')} -u -f tmux.conf -S {one_gpu.root}/inner new-session sh"
    bar = terminal(inner, columns=120, rows=5).shows("GPU 1/1 held").splitlines()[-1]
    assert bar.endswith(name)
    assert not (one_gpu.work / "x").exists()
