"""What `run_sparse` asks of the tensors that it is given."""

import torch


def require_kind(name: str, tensor: object, order: int, *, dense: bool) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.ndim != order or (dense and tensor.layout != torch.strided):
        raise ValueError(f"{name} must be a {'dense ' * dense}tensor with {order} dimensions")


def require_operand(name: str, tensor: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if (tensor.shape, tensor.dtype) != (shape, dtype):
        raise ValueError(f"{name} must be {dtype} of shape {shape}, not {tensor.dtype} of shape {tuple(tensor.shape)}")


def sorted_entries(tensor: torch.Tensor) -> torch.Tensor:
    """As coalesced COO. PyTorch takes a compressed tensor's order on trust."""
    entries: torch.Tensor = tensor.to_sparse_coo()
    if entries.dense_dim():
        raise ValueError("a hybrid tensor, with dense dimensions, is not supported")
    if tensor.layout not in (torch.sparse_coo, torch.strided):
        entries = torch.sparse_coo_tensor(entries._indices(), entries._values(), tensor.shape, check_invariants=False)
    return entries.coalesce()


def sorted_matrix(matrix: torch.Tensor, layout: torch.layout) -> torch.Tensor:
    """As CSR or CSC with rising coordinates. Making sure waits for the GPU, so it is done again only after a change."""
    if matrix.layout == layout and not matrix.dense_dim():
        versioned = not matrix.is_inference()
        known = versioned and vars(matrix).get("sorted_at") == matrix._version
        if known or (matrix.is_cuda and torch.cuda.is_current_stream_capturing()):
            return matrix
        by_rows = layout == torch.sparse_csr
        pos = matrix.crow_indices() if by_rows else matrix.ccol_indices()
        crd = matrix.col_indices() if by_rows else matrix.row_indices()
        starts = crd.new_zeros(len(crd) + 1, dtype=torch.bool).index_fill_(0, pos.long(), True)
        if (starts[1:-1] | (crd[1:] > crd[:-1])).all():
            if versioned:
                vars(matrix)["sorted_at"] = matrix._version
            return matrix
    return sorted_entries(matrix).to_sparse(layout=layout)
