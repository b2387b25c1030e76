import type { ServiceError } from "@grpc/grpc-js";
import { ErrorInfo, Status } from "./generated/error_details.js";
import { ErrorReason, errorReasonFromJSON } from "./generated/toolcrib/v1/errors.js";

/** Why the service refused a call. UNSPECIFIED for any other error, such as a passed deadline. */
export function errorReason(error: unknown): ErrorReason {
  const [status] = (error as Partial<ServiceError>)?.metadata?.get("grpc-status-details-bin") ?? [];
  const details = status ? Status.decode(status as Buffer).details : [];
  const info = details
    .filter((detail) => detail.typeUrl.endsWith("/google.rpc.ErrorInfo"))
    .map((detail) => ErrorInfo.decode(detail.value))
    .find(({ domain }) => domain === "toolcrib");
  return info ? errorReasonFromJSON(`ERROR_REASON_${info.reason}`) : ErrorReason.UNSPECIFIED;
}
