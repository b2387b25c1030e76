export * from "./generated/toolcrib/v1/admin.js";
export * from "./generated/toolcrib/v1/errors.js";
export * from "./generated/toolcrib/v1/tools.js";
export { errorReason } from "./reason.js";
