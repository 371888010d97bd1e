"""IBM's service in memory, under Qiskit Runtime's own service, backend, session, Sampler and job classes."""

import copy
import dataclasses
import itertools
import json
import math
import pathlib
import zlib

import numpy as np
import qiskit_ibm_runtime as runtime
from ibm_quantum_schemas.executor.version_2_0 import models
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.quantum_program.converters.converters_2_0 import quantum_program_from_2_0
from qiskit_ibm_runtime.utils.backend_decoder import configuration_from_server_data

DEVICES = pathlib.Path(runtime.__file__).parent / "fake_provider/backends"
SECRET, INSTANCE, IDLE = "Bearer secret-token", "instance", 60


class Killed(BaseException):
    """The process ends here, with no chance to tidy up."""


def kill_at_random(cloud, rng):
    """Before or after any request to the service."""
    countdown = itertools.count(-rng.integers(50))

    def hook(_):
        if next(countdown) >= 0:
            raise Killed

    cloud.before = cloud.after = hook


def refusal(status, code=1000):
    return RequestsApiError(f'{status} Client Error, {SECRET}. {{"errors":[{{"code":{code}}}]}}', status)


@dataclasses.dataclass
class Job:
    tags: list
    fingerprint: int  # of what it runs
    bits: np.ndarray
    result: str
    session: str | None
    seconds: float
    state: dict
    deleted: bool = False


class Cloud:
    """The API client. A job's shots are random, but the same for the same angles.

    `before` and `after` are called with the name of each request, and `arrived` with each new job.
    """

    _instance = INSTANCE

    def __init__(self, device="manila", slowness=1.0, bills_late=False):
        self.configuration, self.properties = (
            json.loads((DEVICES / device / f"{part}_{device}.json").read_text()) for part in ("conf", "props")
        )
        self.slowness, self.bills_late, self.jobs, self.sessions = slowness, bills_late, {}, {}
        self.before = self.after = self.arrived = lambda _: None

    def backend(self):
        """As a new process would get it."""
        service, client = object.__new__(runtime.QiskitRuntimeService), _Watched(self)
        service._active_api_client, service._api_clients = client, {INSTANCE: client}
        service._channel, service._backend_instance_groups = "ibm_quantum_platform", []
        configuration = configuration_from_server_data(self.backend_configuration(), INSTANCE, False)
        backend = runtime.IBMBackend(configuration, service, client, INSTANCE)
        service.backends = lambda *_, **__: [backend]
        return backend

    def billed(self):
        """A session that was left open idles until its time is up."""
        timed = {name: x for name, x in self.sessions.items() if x["mode"] == "dedicated"}
        clocks = sum(x["elapsed_time"] + IDLE * (x["state"] == "active") for x in timed.values())
        return clocks + sum(job.seconds for job in self.jobs.values() if job.session not in timed)

    def paid_twice(self):
        paid = [job.fingerprint for job in self.jobs.values() if job.seconds]
        return len(paid) - len(set(paid))

    def backend_configuration(self, *_, **__):
        return copy.deepcopy(self.configuration)

    def backend_properties(self, *_, **__):
        return copy.deepcopy(self.properties)

    def backend_status(self, name):
        return {
            "backend_name": name,
            "backend_version": "1.0.0",
            "operational": True,
            "pending_jobs": 0,
            "status_msg": "active",
        }

    def cloud_usage(self):
        return {}

    def create_session(self, backend, instance, max_time, mode):
        details = {"backend_name": backend, "mode": mode, "interactive_ttl": IDLE, "elapsed_time": 0}
        self.sessions[name := f"session{len(self.sessions)}"] = details | {"state": "open", "accepting_jobs": True}
        return {"id": name}

    def session_details(self, name):
        return dict(self.sessions[name])

    def close_session(self, name):
        self.sessions[name] |= {"state": "closed", "accepting_jobs": False}

    def program_run(self, params, backend_name, job_tags, session_id, max_execution_time, **_):
        session = self.sessions.get(session_id, {})
        if session.get("state") == "closed":
            raise refusal(400)
        program = quantum_program_from_2_0(models.ParamsModel.model_validate_json(json.dumps(params)))[0]
        (item,) = program.items
        angles = item.samplex_arguments["parameter_values"] if hasattr(item, "samplex") else item.circuit_arguments
        fingerprint = zlib.crc32(np.ascontiguousarray(angles).tobytes())
        bits = np.random.default_rng(fingerprint).random((*item.shape, program.shots, item.circuit.num_clbits)) < 0.5
        result = models.QuantumProgramResultItemModel(
            results={"c": models.CompressedTensorModel.from_numpy(bits)}, metadata=models.ItemMetadataModel()
        )
        text = models.QuantumProgramResultModel(
            data=[result],
            metadata=models.MetadataModel(chunk_timing=[]),
            passthrough_data=program.passthrough_data,
            semantic_role=program._semantic_role,
        ).model_dump_json()
        shot_seconds = 1e-4 + self.configuration["default_rep_delay"] * 1e-6
        seconds, state = math.ceil(self.slowness * (2 + bits[..., 0].size * shot_seconds)), {"status": "Completed"}
        if seconds > (max_execution_time or math.inf):
            seconds, state = max_execution_time, {"status": "Cancelled", "reason": "Too long", "reason_code": 1305}
        if session:  # The client took ten seconds to prepare the job.
            session |= {"state": "active", "elapsed_time": session["elapsed_time"] + 10 + seconds}
        self.jobs[name := f"job{len(self.jobs)}"] = Job(job_tags, fingerprint, bits, text, session_id, seconds, state)
        self.arrived(self.jobs[name])
        return {"id": name, "backend": backend_name}

    def _job(self, name):
        if self.jobs[name].deleted:
            raise refusal(404)
        return self.jobs[name]

    def job_get(self, job_id, **_):
        return {"id": job_id, "state": self._job(job_id).state, "program": {"id": "executor"}}

    def jobs_get(self, job_tags, **_):
        found = [self.job_get(name) for name, job in self.jobs.items() if job.tags == job_tags and not job.deleted]
        return {"jobs": found, "count": len(found)}

    def job_results(self, job_id):
        return self._job(job_id).result if self._job(job_id).state["status"] == "Completed" else ""

    def job_metadata(self, job_id):
        job = self._job(job_id)
        pending = job.state["status"] == "Queued" or (self.bills_late and job_id == list(self.jobs)[-1])
        return {"usage": {"status": "pending" if pending else "completed", "qpu_charge_time_seconds": job.seconds}}


class _Watched:
    def __init__(self, cloud):
        self.cloud = cloud

    def __getattr__(self, name):
        if not callable(found := getattr(self.cloud, name)):
            return found

        def request(*arguments, **options):
            self.cloud.before(name)
            reply = found(*arguments, **options)
            self.cloud.after(name)
            return reply

        return request
