import torch


def errors(device, dim):
    from sweeper.scenarios.kernels.merge_states import merge_states

    torch.manual_seed(dim)
    whole, whole_lse = (
        torch.randn(2, 40, 3, dim, device=device),
        torch.randn(2, 40, 3, device=device),
    )
    part = torch.randn(2, 3, 37, dim, device=device).half().transpose(1, 2)
    part_lse = torch.randn(2, 3, 37, device=device).mT * torch.tensor([1, 10, 200], device=device)
    right, right_lse = whole.clone(), whole_lse.clone()
    weights = torch.stack([whole_lse[:, 3:], part_lse]).softmax(0)[..., None]
    right[:, 3:] = weights[0] * whole[:, 3:] + weights[1] * part
    right_lse[:, 3:] = torch.logaddexp(whole_lse[:, 3:], part_lse)
    merge_states(whole[:, 3:], whole_lse[:, 3:], part, part_lse)
    return [float((a - b).abs().max()) for a, b in ((whole, right), (whole_lse, right_lse))]


def test_a_part_is_merged_into_its_own_rows_alone(run):
    for dim in (24, 128):
        assert all(error < 1e-4 for error in run(errors, dim))
