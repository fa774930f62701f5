"""What an attention backend's `prepare` is given.

B requests, S tokens, T packed tokens, Hq query heads, Hkv KV heads, D head_dim. Query head h reads
KV head h // (Hq / Hkv). The scale is D ** -0.5. A causal mask is aligned bottom-right: a request's
last query sees all its keys.
"""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class DenseProblem:
    """Attend, and return a tensor like `q`. Only the last stride of each input is surely 1."""

    q: Tensor  # [B,Sq,Hq,D]
    k: Tensor  # [B,Skv,Hkv,D]
    v: Tensor
    causal: bool


@dataclass(frozen=True)
class PagedDecodeProblem:
    """Store each request's new token at position `kv_lens - 1`, attend, and return like `q`."""

    q: Tensor  # [B,Hq,D]
    k_cache: Tensor  # [pages,page_size,Hkv,D]
    v_cache: Tensor
    page_table: Tensor  # int32 [B,max_pages]; 0, a page of junk, past a request's end
    kv_lens: Tensor  # int32 [B], counting the new token
    new_k: Tensor  # [B,Hkv,D]
    new_v: Tensor


@dataclass(frozen=True)
class PagedPrefillProblem:
    """Attend causally over a cache that already holds the queries' own tokens; return like `q`."""

    q: Tensor  # [T,Hq,D]
    q_indptr: Tensor  # int32 [B+1]: request b owns q[q_indptr[b]:q_indptr[b+1]]
    k_cache: Tensor  # [pages,page_size,Hkv,D]
    v_cache: Tensor
    page_table: Tensor  # int32 [B,max_pages]; 0, a page of junk, past a request's end
    kv_lens: Tensor  # int32 [B], counting the query tokens


PagedProblem = PagedDecodeProblem | PagedPrefillProblem
