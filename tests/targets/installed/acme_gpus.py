"""Another package's targets: one more NVIDIA GPU, and one with a back end of its own."""

from warpsmith.targets import cuda


class Acme(cuda.Cuda):
    name = "acme"
    notable = r"\b(ex2)\."

    def features(self, target):
        return {"warp_drive"}

    def triton_target(self, target):
        return "cuda", target.arch, target.warp_size


BACKEND = Acme()
L4 = cuda.target(89, "NVIDIA L4", processors=58, shared_kib=99, cache_mib=48, gib=24)
TARGETS = [L4.model_copy(update={"name": "l4"}), L4.model_copy(update={"name": "acme_1", "backend": "acme"})]
