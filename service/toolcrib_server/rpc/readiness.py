"""The standard health service. It needs no token, so that a load balancer can ask."""

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from toolcrib_server.rpc.core import Core


class Readiness(health.HealthServicer):
    def __init__(self, core: Core) -> None:
        super().__init__()
        self._core = core
        self._reported: dict[str, bool] = {}
        self.update()

    def update(self) -> None:
        """Agents are served from memory for a while. Admins need the database."""
        ready = {
            "": not self._core.is_too_stale,
            "toolcrib.v1.ToolService": not self._core.is_too_stale,
            "toolcrib.v1.AdminService": self._core.database.is_reachable,
        }
        for service, is_ready in ready.items() - self._reported.items():
            status = HealthCheckResponse.SERVING if is_ready else HealthCheckResponse.NOT_SERVING
            self.set(service, status)
        self._reported = ready
