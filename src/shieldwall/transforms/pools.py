"""The paper's two pools of transformations."""


def _family(prefix: str, members: str) -> list[str]:
    return [f"{prefix}_{member}" for member in members.split()]


ATHENA_72 = (
    *_family("rotate", "90 180 270"),
    *_family("shift", "left right up down top_left top_right bottom_left bottom_right"),
    *_family("flip", "horizontal vertical both"),
    *_family("affine_vertical", "compress stretch"),
    *_family("affine_horizontal", "compress stretch"),
    *_family("affine_both", "compress stretch"),
    *_family("morph", "erosion dilation opening closing gradient"),
    "sample_std_norm",
    "feature_std_norm",
    *_family("cartoon_mean", "1 2 3 4"),
    *_family("cartoon_gaussian", "1 2 3 4"),
    *_family("quantize", "4 8"),
    *_family("distort", "x y"),
    *_family("noise", "gaussian localvar poisson salt pepper speckle salt_pepper"),
    *_family("filter", "sobel roberts scharr prewitt entropy gaussian rank median minimum maximum"),
    *_family("jpeg", "80 50 30 10"),
    *_family("png", "1 5 8"),
    *_family("denoise", "tv_chambolle tv_bregman wavelet nl_means nl_means_fast"),
    "swirl",
    "iradon",
    "iradon_sart",
    "segment_gradient",
)

ATHENA_22 = (
    "flip_horizontal",
    *_family("shift", "left down"),
    "affine_horizontal_stretch",
    *_family("morph", "erosion dilation opening closing"),
    "sample_std_norm",
    "jpeg_80",
    *_family("png", "1 5 8"),
    "denoise_nl_means_fast",
    "noise_poisson",
    *_family("filter", "rank median"),
    "feature_std_norm",
    "cartoon_mean_3(halvings=0)",
    "denoise_wavelet(method='BayesShrink')",
    "denoise_tv_bregman(weight=15)",
    "swirl(strength=1.5, radius=45)",
)
