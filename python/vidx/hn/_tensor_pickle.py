"""A `pickle_module` for torch.load that builds tensors and nothing else.

TFeat's weights were published in a format that `weights_only` does not read, and plain pickle would
run any code embedded in the file.
"""

import pickle
from typing import IO, Any

_ALLOWED_GLOBALS = {
    "collections.OrderedDict",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:  # torch handles storage types
        if f"{module}.{name}" not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not an allowed class or function")
        return super().find_class(module, name)


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()
