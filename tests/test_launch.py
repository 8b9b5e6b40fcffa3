"""The launchers, against local stubs for gcloud, Slurm and Python."""

import ast
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="the workers' script needs Linux")

LAUNCH_DIRECTORY = Path(__file__).parents[1] / "launch"
JOB_ARGUMENTS = [
    "--config=configs/imagenet.py",
    "--workdir=gs://b/it's a run",
    '--config.data.path=$(touch x); `y` "*" &\n\\',
]
POD_FLAGS = ["--name=pod", "--zone=z", "--type=v5litepod-32", "--runtime=r", "--project=p"]
LOCATION_FLAGS = {"--zone": "z", "--project": "p"}

# One stub replaces every command. As gcloud, it runs remote commands locally, in a directory that acts as the
# worker's home. It starts over a hundred times, so it avoids slow imports such as pathlib, shutil and subprocess.
STUB_SCRIPT = f"""#!{sys.executable} -S
import os, sys, time
name = os.path.basename(sys.argv[0])
args = sys.argv[1:]
root = os.environ["STUB_ROOT"]
with open(root + "/calls", "a") as log:
    print(ascii([name, *args]), file=log)

def get_next_value(kind, default):
    values = os.environ.get(kind, default).split(",")
    with open(root + "/" + kind, "a") as counter:
        counter.write(".")
        return values[min(counter.tell(), len(values)) - 1]

def get_option(key):
    return next(arg.partition("=")[2] for arg in args if arg.startswith(key + "="))

def exec_command(*command, **variables):
    os.execvpe(command[0], command, os.environ | variables)

home = root + "/home"
os.makedirs(home, exist_ok=True)
if name == "gcloud":
    if args[3] == "list":
        print(get_next_value("STATES", ""))
    elif args[3] == "scp":
        exec_command("cp", args[4], home + "/" + args[5].partition(":")[2])
    elif args[3] == "ssh":
        os.chdir(home)
        exec_command("sh", "-c", get_option("--command"), HOME=home)
    elif args[3] == "delete":
        exec_command("rm", "-r", home)
elif name == "sbatch":
    exec_command("sh", "-c", get_option("--wrap"), SLURM_JOB_ID="7")
elif name == "srun":
    exec_command(*args[args.index("env") :])
elif args[:2] == ["-m", "pip"]:
    for path in home + "/.ec_jax/tools/bin/uv", home + "/.ec_jax/venv/bin/python":
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):
            os.link(sys.argv[0], path)
elif args[:2] == ["-m", "ec_jax.main"]:
    print("on", os.environ["JAX_PLATFORMS"], os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
    time.sleep(float(os.environ.get("JOB_SECONDS", 0)))
    sys.exit(int(get_next_value("EXITS", "0")))
"""


@pytest.fixture(name="launch")
def make_launcher(tmp_path):
    """Returns a function that runs a launcher, and returns its result and every call to a stub so far.

    Keyword arguments become environment variables. `STATES` lists the queued resource's successive states, and `EXITS`
    the job's successive exit statuses. The last value of each repeats.
    """
    (tmp_path / "bin").mkdir()
    (tmp_path / "calls").touch()
    for name in "gcloud", "sbatch", "srun", "scontrol", "python3":
        (tmp_path / "bin" / name).write_text(STUB_SCRIPT)
        (tmp_path / "bin" / name).chmod(0o755)

    def run_launcher(script, *arguments, **variables):
        environment = {"PATH": f"{tmp_path}/bin{os.pathsep}{os.defpath}", "STUB_ROOT": str(tmp_path)}
        for key, value in variables.items():
            environment[key] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        command = [LAUNCH_DIRECTORY / script, *arguments]
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return result, [ast.literal_eval(line) for line in (tmp_path / "calls").read_text().splitlines()]

    return run_launcher


def get_job_arguments(calls):
    return [call[3:] for call in calls if call[1:3] == ["-m", "ec_jax.main"]]


@pytest.mark.parametrize(
    "command",
    [["gpu.sh"], ["slurm.sh"]]
    + [
        ["tpu.sh", action, *POD_FLAGS]
        for action in ("create", "queue", "setup", "run", "supervise", "logs", "stop", "delete")
    ],
)
def test_dry_run_prints_commands_without_executing_them(launch, command):
    result, calls = launch(*command, "--dry-run", "--", *JOB_ARGUMENTS)
    assert (result.returncode, calls) == (0, [])
    assert {"gcloud", "sbatch", "ec_jax.main"} & set(shlex.split(result.stdout))


def test_gpu_launcher_passes_devices_and_arguments(launch):
    result, calls = launch("gpu.sh", "--gpus=0,1", "--", *JOB_ARGUMENTS)
    assert (result.stdout, get_job_arguments(calls)) == ("on cuda 0,1\n", [JOB_ARGUMENTS])
    assert shlex.split(launch("gpu.sh", "--dry-run", "--", *JOB_ARGUMENTS)[0].stdout)[-3:] == JOB_ARGUMENTS


@pytest.mark.parametrize(
    ("status", "restarts", "requeued"), [(0, 0, False), (1, 0, False), (143, 0, True), (143, 20, False)]
)
def test_slurm_launcher_requeues_only_after_sigterm(launch, status, restarts, requeued):
    options = "--nodes=2", "--gpus-per-node=h100:4"
    result, calls = launch("slurm.sh", *options, "--", *JOB_ARGUMENTS, EXITS=[status], SLURM_RESTART_COUNT=restarts)
    assert (result.returncode, get_job_arguments(calls)) == (status, [["--distributed", *JOB_ARGUMENTS]])
    assert {*options, "--ntasks-per-node=4", "--signal=TERM@180"} <= set(calls[0])
    assert (["scontrol", "requeue", "7"] in calls) == requeued


class GcloudRequest(NamedTuple):
    resource: str
    verb: str
    arguments: list[str]
    flags: dict[str, str]


def parse_gcloud_calls(calls):
    """Parses the calls to `gcloud compute tpus`, so that no test depends on the order of their flags."""
    parsed = []
    for program, *words in calls:
        if program == "gcloud":
            assert words[:2] == ["compute", "tpus"]
            resource, verb, *arguments = (word for word in words[2:] if not word.startswith("--"))
            flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
            parsed.append(GcloudRequest(resource, verb, arguments, flags))
    return parsed


@pytest.mark.parametrize("spot", [False, True])
@pytest.mark.parametrize(
    ("action", "resource", "runtime_flag"),
    [("create", "tpu-vm", "--version"), ("queue", "queued-resources", "--runtime-version")],
)
def test_tpu_create_and_queue_forward_the_pod_flags(launch, action, resource, runtime_flag, spot):
    result, calls = launch(
        "tpu.sh", action, *POD_FLAGS, "--create-flag=--data-disk=source=d", *(["--spot"] if spot else [])
    )
    (request,) = parse_gcloud_calls(calls)
    assert (result.returncode, request.resource, request.verb, request.arguments) == (0, resource, "create", ["pod"])
    expected = LOCATION_FLAGS | {"--accelerator-type": "v5litepod-32", runtime_flag: "r", "--data-disk": "source=d"}
    assert request.flags.items() >= expected.items()
    assert ("--spot" in request.flags) == spot
    assert "--quiet" in request.flags, "gcloud must not wait for an answer"
    if action == "queue":
        assert request.flags["--node-id"] == "pod", "the other actions look for the pod under this name"


def test_tpu_launcher_omits_project_if_unset(launch):
    (request,) = parse_gcloud_calls(
        launch("tpu.sh", "create", *(flag for flag in POD_FLAGS if flag != "--project=p"))[1]
    )
    assert "--project" not in request.flags


@pytest.mark.parametrize(("state", "resource"), [("", "tpu-vm"), ("ACTIVE", "queued-resources")])
def test_tpu_delete_removes_the_queued_resource_if_present(launch, state, resource):
    result, calls = launch("tpu.sh", "delete", *POD_FLAGS, STATES=[state])
    (request,) = (request for request in parse_gcloud_calls(calls) if request.verb != "list")
    assert (result.returncode, request.resource, request.verb, request.arguments) == (0, resource, "delete", ["pod"])
    assert all(request.flags.items() >= LOCATION_FLAGS.items() for request in parse_gcloud_calls(calls))


def test_tpu_run_starts_one_job_per_worker_until_stopped(launch):
    assert launch("tpu.sh", "setup", *POD_FLAGS, "--prepare=echo mounted")[0].stdout == "mounted\n"
    assert launch("tpu.sh", "run", *POD_FLAGS, "--", *JOB_ARGUMENTS, JOB_SECONDS=30)[0].returncode == 0
    assert "running already" in launch("tpu.sh", "run", *POD_FLAGS, "--", *JOB_ARGUMENTS)[0].stderr
    assert launch("tpu.sh", "status", *POD_FLAGS)[0].stdout == "job running\n"
    assert launch("tpu.sh", "logs", *POD_FLAGS)[0].stdout == "on tpu None\n"
    launch("tpu.sh", "stop", *POD_FLAGS)
    result, calls = launch("tpu.sh", "status", *POD_FLAGS)
    assert result.stdout == "job exited 143\n"
    assert get_job_arguments(calls) == [["--distributed", *JOB_ARGUMENTS]]
    assert {request.verb for request in parse_gcloud_calls(calls)} == {"scp", "ssh"}
    for request in parse_gcloud_calls(calls):
        assert request.arguments[-1].partition(":")[0] == "pod"
        assert request.flags.items() >= (LOCATION_FLAGS | {"--worker": "all"}).items()


def test_tpu_supervise_restarts_after_preemption_and_crash(launch):
    states = [
        "",
        "WAITING_FOR_RESOURCES",
        "ACTIVE",
        "SUSPENDING",
        "SUSPENDING",
        "SUSPENDED",
        "",
        "PROVISIONING",
        "ACTIVE",
    ]
    result, calls = launch(
        "tpu.sh", "supervise", *POD_FLAGS, "--poll=0", "--", *JOB_ARGUMENTS, STATES=states, EXITS=[143, 1, 0]
    )
    assert "The job is done" in result.stdout
    assert get_job_arguments(calls) == [["--distributed", *JOB_ARGUMENTS]] * 3
    queue = [
        request.verb
        for request in parse_gcloud_calls(calls)
        if request.resource == "queued-resources" and request.verb != "list"
    ]
    assert queue == ["create", "delete", "create"]


def test_tpu_supervise_stops_after_max_restarts(launch):
    result, calls = launch(
        "tpu.sh",
        "supervise",
        *POD_FLAGS,
        "--poll=0",
        "--max-restarts=1",
        "--",
        *JOB_ARGUMENTS,
        STATES=["ACTIVE"],
        EXITS=[1],
    )
    assert "gave up" in result.stderr
    assert len(get_job_arguments(calls)) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["tpu.sh", "run", *POD_FLAGS, "--", JOB_ARGUMENTS[0]], "--workdir=gs://"),
        (["tpu.sh", "create", *POD_FLAGS[:2]], "--type"),
        (["tpu.sh", "create", *POD_FLAGS, "--type=tpu7x-64"], "Compute Engine or GKE"),
        (["tpu.sh", "queue", *POD_FLAGS, "--type=v5litepod-64", "--create-flag=--data-disk=source=d"], "has 16 VMs"),
        (["tpu.sh", "queue", *POD_FLAGS, "--type=v4-128", "--create-flag=--data-disk=source=d"], "at most 10"),
        (["tpu.sh", "delete", "--zone=z"], "--name"),
        (["gpu.sh", JOB_ARGUMENTS[0]], "after --"),
        (["slurm.sh"], "after --"),
    ],
)
def test_launchers_reject_invalid_arguments(launch, command, message):
    result, calls = launch(*command)
    assert (result.returncode, calls) == (2, [])
    assert message in result.stderr
