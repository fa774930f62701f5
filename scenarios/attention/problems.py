"""What an attention backend's `prepare` is given. Each problem also has the fields of `Variant`.

B requests, S tokens, T packed tokens, Hq query heads, Hkv KV heads, D head_dim, Dv v_head_dim.
Query head h reads KV head h // (Hq / Hkv). A causal mask is aligned bottom-right: a request's last
query sees all its keys. The call returns a tensor like `q`, but Dv wide.

A cache has q's dtype, or float8_e4m3fn. New tokens always have q's: to store one in an fp8 cache is
to divide it by the cache's scale, and round it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from torch import Tensor

from .variant import Variant


@dataclass(frozen=True)
class Problem(Variant, ABC):
    q: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", self.scale or self.q.shape[-1] ** -0.5)

    @property
    @abstractmethod
    def kv(self) -> tuple[Tensor, Tensor]:
        """K and V, or their caches."""

    @property
    def kv_heads(self) -> int:
        return self.kv[0].shape[-2]

    @property
    def v_head_dim(self) -> int:
        return self.kv[1].shape[-1]

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (*self.q.shape[:-1], self.v_head_dim)


@dataclass(frozen=True)
class DenseProblem(Problem):
    """Attend. Only the last stride of each input is surely 1."""

    q: Tensor  # [B,Sq,Hq,D]
    k: Tensor  # [B,Skv,Hkv,D]
    v: Tensor  # [B,Skv,Hkv,Dv]
    causal: bool
    # The call returns (out, lse): the natural log-sum-exp of each row's scores, fp32 [B,Hq,Sq].
    return_lse: bool = field(default=False, kw_only=True)

    @property
    def kv(self) -> tuple[Tensor, Tensor]:
        return self.k, self.v


@dataclass(frozen=True)
class PagedDecodeProblem(Problem):
    """Store each request's new token at position `kv_lens - 1`, and attend."""

    q: Tensor  # [B,Hq,D]
    k_cache: Tensor  # [pages,page_size,Hkv,D]
    v_cache: Tensor  # [pages,page_size,Hkv,Dv]
    page_table: Tensor  # int32 [B,max_pages]; 0, a page of junk, past a request's end
    kv_lens: Tensor  # int32 [B], counting the new token
    new_k: Tensor  # [B,Hkv,D]
    new_v: Tensor  # [B,Hkv,Dv]

    @property
    def kv(self) -> tuple[Tensor, Tensor]:
        return self.k_cache, self.v_cache


@dataclass(frozen=True)
class PagedPrefillProblem(Problem):
    """Attend causally over a cache that already holds the queries' own tokens."""

    q: Tensor  # [T,Hq,D]
    q_indptr: Tensor  # int32 [B+1]: request b owns q[q_indptr[b]:q_indptr[b+1]]
    k_cache: Tensor  # [pages,page_size,Hkv,D]
    v_cache: Tensor  # [pages,page_size,Hkv,Dv]
    page_table: Tensor  # int32 [B,max_pages]; 0, a page of junk, past a request's end
    kv_lens: Tensor  # int32 [B], counting the query tokens

    @property
    def kv(self) -> tuple[Tensor, Tensor]:
        return self.k_cache, self.v_cache


@dataclass(frozen=True)
class MlaDecodeProblem(Problem):
    """Store each request's Sq new tokens at its last Sq positions, and attend causally.

    A token's latent and its rotary key, side by side, are the K of all heads. Its latent is their
    V. So D is 576 and Dv 512 for DeepSeek-V3, and `k_scale` equals `v_scale`.
    """

    q: Tensor  # [B,Sq,Hq,D]: with K's up-projection folded in, then the rotary part
    kv_cache: Tensor  # [pages,page_size,D]
    page_table: Tensor  # int32 [B,max_pages]; 0, a page of junk, past a request's end
    kv_lens: Tensor  # int32 [B], counting the new tokens
    new_kv: Tensor  # [B,Sq,D]
    latent_dim: int  # Dv

    @property
    def k_cache(self) -> Tensor:
        """A view [pages,page_size,1,D]."""
        return self.kv_cache[:, :, None]

    @property
    def v_cache(self) -> Tensor:
        """A view [pages,page_size,1,Dv]."""
        return self.kv_cache[:, :, None, : self.latent_dim]

    @property
    def kv(self) -> tuple[Tensor, Tensor]:
        return self.k_cache, self.v_cache


AppendingProblem = PagedDecodeProblem | MlaDecodeProblem
PagedProblem = PagedDecodeProblem | PagedPrefillProblem | MlaDecodeProblem
