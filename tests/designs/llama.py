from tests.random_models import ODD_SHAPE, Design

TINY = {"llama": Design("llama", ODD_SHAPE, present=r"attn_qkv|ffn_gate\.weight|^output\.weight")}
