"""meshwb measures how easily 3D classifiers are fooled.

    result = meshwb.attack("chair.obj", target="table")
    print(result.outcome, result.verdict.distortion.chamfer)
    result.save("attacked.obj")

The names in `__all__` are the public interface. Each is imported when it is first used.
"""

TYPE_CHECKING = False  # importing `typing` takes longer than all the rest of this file
if TYPE_CHECKING:
    from meshwb.core.attacks.custom import Problem
    from meshwb.core.attacks.plugin_schema import OwnAttack, black_box, white_box
    from meshwb.core.defenses.custom import OwnDefense
    from meshwb.core.devices import DeviceError
    from meshwb.core.errors import InputError, MeshwbError
    from meshwb.core.mesh.mesh import Mesh
    from meshwb.models.custom import OwnVictim, function_victim, mesh_victim, module_victim
    from meshwb.models.extensions.install import provide_extensions
    from meshwb.models.torch_modules import load_module
    from meshwb.workbench.api.attack import attack
    from meshwb.workbench.api.attack_batch import attack_batch
    from meshwb.workbench.api.audit import Audit, audit
    from meshwb.workbench.api.evaluate import evaluate
    from meshwb.workbench.api.harden import HardenedFile, harden
    from meshwb.workbench.api.imitate import imitate
    from meshwb.workbench.api.meshes import sample
    from meshwb.workbench.api.predict import predict
    from meshwb.workbench.api.results import Prediction, Result

_HOMES = {
    "core.attacks.plugin_schema": ("OwnAttack", "black_box", "white_box"),
    "core.attacks.custom": ("Problem",),
    "core.defenses.custom": ("OwnDefense",),
    "core.devices": ("DeviceError",),
    "core.errors": ("InputError", "MeshwbError"),
    "core.mesh.mesh": ("Mesh",),
    "models.custom": ("OwnVictim", "function_victim", "mesh_victim", "module_victim"),
    "models.extensions.install": ("provide_extensions",),
    "models.torch_modules": ("load_module",),
    "workbench.api.results": ("Prediction", "Result"),
    "workbench.api.attack": ("attack",),
    "workbench.api.attack_batch": ("attack_batch",),
    "workbench.api.audit": ("Audit", "audit"),
    "workbench.api.evaluate": ("evaluate",),
    "workbench.api.harden": ("HardenedFile", "harden"),
    "workbench.api.imitate": ("imitate",),
    "workbench.api.predict": ("predict",),
    "workbench.api.meshes": ("sample",),
}
__all__ = [
    "Audit",
    "DeviceError",
    "HardenedFile",
    "InputError",
    "Mesh",
    "MeshwbError",
    "OwnAttack",
    "OwnDefense",
    "OwnVictim",
    "Prediction",
    "Problem",
    "Result",
    "attack",
    "attack_batch",
    "audit",
    "black_box",
    "evaluate",
    "function_victim",
    "harden",
    "imitate",
    "load_module",
    "mesh_victim",
    "module_victim",
    "predict",
    "provide_extensions",
    "sample",
    "white_box",
]

if not TYPE_CHECKING:  # a type checker that saw this would accept any name

    def __getattr__(name: str) -> object:
        from importlib import import_module

        from meshwb.workbench.gc_tuning import gc_paused

        for home, names in _HOMES.items():
            if name in names:
                with gc_paused():
                    return getattr(import_module(f"meshwb.{home}"), name)
        raise AttributeError(f"module 'meshwb' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
