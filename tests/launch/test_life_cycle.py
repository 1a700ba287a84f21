import signal

WAIT = ("wait", "wait")
AWKWARD = ["two  spaces", 'it\'s "quoted"', "$HOME `pwd` $(pwd)", "The {20} of {a,b}.", "one\ntwo\n", "", "*\\;é", "--"]


def verbs(laptop):
    return [call[0] for call in laptop.calls() if call[0] in ("create", "delete")]


def test_a_preempted_pod_is_made_again_with_the_same_source_and_arguments(laptop):
    (laptop.checkout / "notes.txt").write_text("uncommitted")
    launcher = laptop.running("--spot", "--retries=0", plan=[WAIT, (0, 0)], job=AWKWARD)
    (laptop.checkout / "notes.txt").write_text("edited later")
    laptop.cloud.preempt()
    done = laptop.end(launcher)

    assert done.returncode == 0
    arguments = ["train", "--workdir", str(laptop.workdir), *AWKWARD, "--distributed"]
    assert laptop.starts(0) == laptop.starts(1) == [{"arguments": arguments, "files": {"notes.txt": "uncommitted"}}] * 2
    assert verbs(laptop) == ["create", "delete", "create", "delete"]
    assert all("--spot" in call for call in laptop.calls("create"))
    installs = [line for line in (laptop.cloud.folder / "uv-calls").read_text().splitlines() if "install" in line]
    assert len(installs) == 4 and len(set(installs)) == 1 and "--exclude-newer 20" in installs[0]
    lines = [line for line in done.stdout.splitlines() if line.startswith("[w-1]")]
    assert lines[-3:] == ["[w-1] start 1", "[w-1] end 1", "[w-1] exited with 0"]
    assert laptop.cloud.pod is None and "left in place" not in done.stderr


def test_a_job_that_saved_on_sigterm_restarts_on_the_same_slices_for_free(laptop):
    launcher = laptop.running("--slices=2", "--retries=0", plan=[WAIT, (0, 0)])
    for host in (0, 1):
        laptop.cloud.signal(host, signal.SIGTERM)
    done = laptop.end(launcher)

    assert done.returncode == 0
    assert verbs(laptop) == ["create", "delete"]
    lines = [line.removeprefix("[w-0] ") for line in done.stdout.splitlines() if line.startswith("[w-0]")]
    assert lines == ["start 0", "exited with 75", "start 1", "end 1", "exited with 0"]


def test_a_second_run_re_attaches(laptop):
    first = laptop.running()
    assert "another launcher" in laptop.end(laptop.run()).stderr
    first.terminate()
    assert "pod is left in place" in laptop.end(first).stderr

    assert laptop.call("status").stdout == "pod: ACTIVE\nw-0: running\nw-1: running\n"
    assert sorted(laptop.call("logs").stdout.splitlines()) == ["[w-0] start 0", "[w-1] start 0"]
    for other, words in [(laptop.end(laptop.run(job=["-x"])), "busy with"), (laptop.end(laptop.run("--spot")), "same")]:
        assert other.returncode == 2 and words in other.stderr

    second = laptop.run()
    (laptop.workdir / "finish").touch()
    done = laptop.end(second)
    assert done.returncode == 0 and "re-attaching" in done.stderr
    assert (len(laptop.starts(0)), len(laptop.starts(1)), verbs(laptop)) == (1, 1, ["create", "delete"])


def test_a_kept_pod_takes_a_new_job_with_new_source(laptop):
    assert "pod is left in place" in laptop.end(laptop.run("--keep")).stderr
    (laptop.checkout / "new.txt").write_text("new")
    assert laptop.end(laptop.run("--keep")).returncode == 0
    assert [start["files"] for start in laptop.starts(1)] == [{}, {"new.txt": "new"}]
    assert laptop.call("status").stdout == "pod: ACTIVE\nw-0: exited with 0\nw-1: exited with 0\n"
    assert laptop.call("logs", "--follow", "--lines=1").stdout.count("exited with 0\n") == 2

    assert laptop.call("delete").returncode == laptop.call("delete").returncode == 0
    assert verbs(laptop) == ["create", "delete"]
    assert laptop.call("status").stdout == "pod: ABSENT\n"


def test_crashes_are_retried_so_often_and_a_hanging_host_is_killed(laptop):
    done = laptop.end(laptop.run("--retries=1", "--grace=0.3", plan=[(1, "wait")]))
    assert done.returncode == 1 and done.stderr.count("killing the job") == 2
    assert (len(laptop.starts(0)), verbs(laptop)) == (2, ["create", "delete"])


def test_a_host_that_lost_its_job_counts_as_a_crash(laptop):
    launcher = laptop.running("--retries=0", plan=[(0, "wait")])
    laptop.cloud.signal(1, signal.SIGKILL)
    assert laptop.end(launcher).returncode == 1


def test_bad_input_on_one_host_ends_the_run_at_once(laptop):
    done = laptop.end(laptop.run(plan=[("wait", 2)]))
    assert (done.returncode, len(laptop.starts(1)), verbs(laptop)) == (2, 1, ["create", "delete"])


def test_a_failed_install_is_shown_and_the_pod_deleted(laptop):
    laptop.fault("no-solution")
    done = laptop.end(laptop.run("--retries=0"))
    assert done.returncode == 1 and "[w-1] No solution found" in done.stdout
    assert laptop.starts(0) == [] and laptop.cloud.pod is None


def test_a_request_that_keeps_failing_is_given_up(laptop):
    laptop.fault("doomed")
    done = laptop.end(laptop.run("--retries=1"))
    assert done.returncode == 1 and "Out of quota." in done.stderr
    assert verbs(laptop) == ["create", "delete", "create", "delete"]


def test_errors_from_gcloud_do_not_mean_that_the_pod_is_gone(laptop):
    launcher = laptop.running()
    for verb, count in [("list", 1), ("describe", 2), ("ssh", 1)]:
        laptop.fault(f"fail-{verb}", count)
    laptop.wait_for(lambda: (laptop.cloud.folder / "fail-describe").read_text() == "0", launcher)
    (laptop.workdir / "finish").touch()
    done = laptop.end(launcher)
    assert done.returncode == 0 and "UNAVAILABLE: try again later; trying again" in done.stderr
    assert (len(laptop.starts(0)), verbs(laptop)) == (1, ["create", "delete"])


def test_a_job_out_of_sight_is_neither_judged_nor_deleted(laptop):
    launcher = laptop.running("--patience=0", plan=[(0, "wait")])
    laptop.fault("mute-1")
    done = laptop.end(launcher)
    assert done.returncode == 1 and "1 of 2 hosts answered" in done.stderr and "left in place" in done.stderr
    assert verbs(laptop) == ["create"]


def test_a_pod_that_was_never_reached_is_deleted(laptop):
    laptop.fault("fail-scp")
    assert laptop.end(laptop.run("--patience=0")).returncode == 1
    assert verbs(laptop) == ["create", "delete"]


def test_a_pod_deleted_by_hand_stays_deleted(laptop):
    launcher = laptop.running()
    laptop.call("delete")
    done = laptop.end(launcher)
    assert done.returncode == 1 and "deleted from elsewhere" in done.stderr
    assert verbs(laptop) == ["create", "delete"]


def test_nodes_deleted_by_hand_are_no_preemption(laptop):
    launcher = laptop.running()
    laptop.cloud.update(states=["SUSPENDED"], initiator="USER")
    assert "deleted from elsewhere" in laptop.end(launcher).stderr
    assert verbs(laptop) == ["create"]


def test_a_stranger_s_pod_is_not_touched(laptop):
    laptop.cloud.update(name="pod", states=["ACTIVE"])
    done = laptop.end(laptop.run())
    assert done.returncode == 2 and "not launched from here" in done.stderr
    assert [call[0] for call in laptop.calls()] == ["describe"]


def test_a_refused_create_leaves_nothing(laptop):
    done = laptop.end(laptop.run("--create-flag=--preemptible"))
    assert done.returncode == 1 and "unrecognized arguments: --preemptible" in done.stderr
    assert "left in place" not in done.stderr and laptop.cloud.pod is None
