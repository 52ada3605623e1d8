"""Shapes that no search has seen. Each is the problem's first case with these changes."""

ROWS = [{"rows": 6000, "cols": 5120}, {"rows": 20000, "cols": 1536}]
WIDE = [{"rows": 1000, "cols": 152064}, {"rows": 16, "cols": 256000}]
ATTENTION = [{"batch": 2, "heads": 64, "length": 2048}, {"heads": 40, "length": 7000}]
SPARSE = [  # the first is 200,000 rows of 32
    {"i_size": 200_000, "j_size": 200_000, "{}_nnz": 6_400_000},
    {"i_size": 500_000, "j_size": 500_000, "{}_nnz": 4_000_000, "structure": "powerlaw"},
]


def sparse(matrix):
    return [{name.format(matrix): value for name, value in case.items()} for case in SPARSE]


HELD_OUT = {
    "softmax": ROWS,
    "rmsnorm": ROWS,
    "add_rmsnorm": ROWS,
    "wide_softmax": WIDE,
    "wide_layernorm": WIDE,
    "cross_entropy": [{"tokens": 1000, "vocabulary": 256000}, {"tokens": 8192, "vocabulary": 32000}],
    "scan": [{"outer": 8, "length": 5000, "inner": 1536}, {"outer": 100, "length": 151936}],
    "cumsum": [{"shape": (6000, 5120)}, {"shape": (100_000, 256), "dim": 0}],
    "weight_norm": [{"shape": (11008, 5120)}, {"shape": (512, 512, 7)}],
    "max_pool": [{"shape": (48, 64, 128, 128)}, {"shape": (100, 128, 56, 56)}],
    "embedding_bag": [{"rows": 3_000_000, "width": 64, "bags": 32768, "length": 20}, {"width": 256, "bags": 2048}],
    "index_select": [{"rows": 1_000_000, "width": 64, "count": 300_000}, {"rows": 50257, "width": 768, "count": 32768}],
    "index_add": [{"rows": 89250, "width": 256, "count": 899756}, {"rows": 32000, "width": 1024, "count": 16384}],
    "spmv": sparse("A"),
    "spmm": sparse("A"),
    "sddmm": sparse("B"),
    "gemm": [{"m": 8192, "n": 8192, "k": 8192}, {"m": 3000, "n": 5120, "k": 2048}],
    "linear": [{"m": 8, "n": 10240, "k": 8192}, {"m": 2000, "n": 5120, "k": 5120}],
    "attention": ATTENTION,
    "gqa": ATTENTION,
    "linear_gelu": [{"m": 16448, "n": 4096, "k": 1024}, {"m": 4, "n": 18432, "k": 4608}],
    "swiglu": [{"tokens": 8192, "width": 4096}, {"tokens": 32, "hidden": 3584, "width": 18944}],
    "fp8_gemm": [{"m": 2000, "n": 10240, "k": 8192}, {"m": 32, "n": 8192, "k": 8192}],
    "grouped_gemm": [{"rows": 32768, "groups": 128, "n": 768, "k": 2048}, {"rows": 512, "groups": 16, "n": 2048}],
}
