"""What kind of work each ATen operator does. One that is not listed has an unknown cost."""

from __future__ import annotations

import functools
import re

from haoline_analysis.graph import Kind

# Each word is a pattern for a whole name, without the underscore that ends an in-place op's.
_NAMES = {
    Kind.CONV: r"conv\dd _?convolution",
    Kind.DECONV: r"conv_transpose\dd",
    Kind.MATMUL: """linear bilinear b?mm (linalg_)?matmul addmm _addmm_activation addmv addbmm baddbmm einsum mv v?dot
        inner tensordot linalg_vecdot _int_mm _scaled_mm""",
    Kind.ATTENTION: r"scaled_dot_product_attention _scaled_dot_product_\w*attention(_for_cpu|_math|_overrideable)?",
    Kind.RECURRENT: "(lstm|gru|rnn_tanh|rnn_relu)(_cell)?",
    Kind.NORM: r"""(native_|_fused_)?(layer|group|instance|rms)_norm _weight_norm(_interface)? renorm
        _?(native_|cudnn_)?batch_norm(_legit\w*|_no_update|_with_update\w*|_impl_index)?""",
    Kind.SOFTMAX: "(_|_safe_|_masked_|special_)?(log_)?softmax",
    Kind.ACTIVATION: """(leaky_|p|r)?relu6? _prelu_kernel rrelu_with_noise(_functional)? gelu silu mish [sc]?elu glu
        sigmoid log_sigmoid(_forward)? tanh hard(tanh|swish|sigmoid|shrink) soft(plus|shrink) threshold
        clamp(_min|_max)? clip special_expit""",
    Kind.ELEMENTWISE: r"""add sub subtract rsub mul multiply div divide true_divide floor_divide remainder fmod pow
        float_power square r?sqrt reciprocal neg negative positive abs absolute sign sgn signbit copysign exp exp2 expm1
        log log2 log10 log1p logaddexp2? logit xlogy erf erfc erfinv (a|arc)?(sin|cos|tan)h? (a|arc)tan2 sinc hypot
        deg2rad rad2deg floor ceil round trunc fix frac frexp ldexp nextafter gcd lcm f(max|min) maximum minimum
        addcmul addcdiv lerp heaviside nan_to_num eq ne lt le gt ge not_equal (less|greater)(_equal)? isclose
        is(nan|inf|finite|posinf|neginf|real) (logical|bitwise)_(and|or|xor|not) bitwise_(left|right)_shift
        __i?(and|or|xor|lshift|rshift)__ where masked_fill tri[lu] cum(sum|prod|max|min) logcumsumexp diff
        outer ger addr kron (linalg_)?cross angle polar complex _?conj_physical (l|di|poly|mvl|i)gammac? i0 special_\w+
        rand(n|int|perm)?(_like)? bernoulli multinomial normal uniform exponential poisson native_dropout""",
    Kind.POOL: r"_?(adaptive_|fractional_)?(max|avg)_pool\dd(_with_indices)?",
    Kind.REDUCE: """(nan)?(sum|mean|median) a?(max|min) aminmax arg(max|min) prod any all (var|std)(_mean)? norm
        linalg_vector_norm frobenius_norm logsumexp count_nonzero trace topk (arg)?sort kthvalue mode
        cosine_similarity pairwise_distance""",
    Kind.RESAMPLE: r"_?upsample_\w+\dd(_aa)? grid_sampler(_\dd)? affine_grid_generator",
    Kind.LOOKUP: """embedding (_unsafe_)?index index_select gather take(_along_dim)? (slice|select|narrow)(_copy)?
        diagonal(_copy)?""",
    Kind.MOVEMENT: r"""(t|transpose|permute|expand|unfold|as_strided|unbind)(_copy)? numpy_T m[TH] adjoint swapaxes
        swapdims move(dim|axis) cat concat concatenate [hvd]?stack (column|row)_stack (unsafe_|tensor_|[hvd])?split
        split_copy (unsafe_)?split_with_sizes(_copy)? (unsafe_)?chunk expand_as broadcast_(to|tensors) meshgrid
        repeat repeat_interleave tile pad constant_pad_nd (reflection|replication)_pad\dd _pad_(circular|enum)
        clone copy fill zero fill_diagonal roll rot90 flip(lr|ud)? scatter(_add|_reduce)? diag diag_embed one_hot
        (slice|select|diagonal|masked|as_strided)_scatter (_unsafe_)?index_(put|copy|add|fill|reduce) put
        pixel_(un)?shuffle (native_)?channel_shuffle im2col col2im max_unpool\dd""",
    Kind.VIEW: r"""(_unsafe_)?view view_(as|copy|as_real|as_complex) reshape(_as)? _reshape_(alias|copy) (un)?flatten
        ravel (un)?squeeze(_copy)? atleast_\dd (alias|detach)(_copy)? contiguous (feature_)?(alpha_)?dropout
        lift_fresh(_copy)? real imag _?conj resolve_(conj|neg) resize""",
    Kind.CAST: "to _to_copy type_as convert_element_type",
    Kind.QUANTIZE: r"(de|fake_)?quantize(_per_\w+)? choose_qparams\w*",
}
_PATTERNS = {kind: "|".join(names.split()) for kind, names in _NAMES.items()}


@functools.lru_cache(1024)
def kind_of(op: str) -> Kind:
    """Look up an ATen operator by its name, such as conv2d."""
    return next((kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, op)), Kind.OPAQUE)
