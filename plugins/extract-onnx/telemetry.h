/* Microsoft's builds of ONNX Runtime upload telemetry unless the environment forbids it. */
#pragma once

/* Sets ORT_DISABLE_TELEMETRY=1, while other threads may read the environment. Call it before any
 * function of ONNX Runtime. Returns false if memory runs out. */
bool disable_runtime_telemetry();
