"""The values of SlicerElastix's default preset, "generic (all)": rigid, then B-spline, on mutual information."""

import json
from pathlib import Path

SHARED_PARAMETERS = {
    "FixedInternalImagePixelType": "float",
    "MovingInternalImagePixelType": "float",
    "UseDirectionCosines": "true",
    "Registration": "MultiResolutionRegistration",
    "NumberOfResolutions": 4,
    "FixedImagePyramid": "FixedRecursiveImagePyramid",
    "MovingImagePyramid": "MovingRecursiveImagePyramid",
    "Metric": "AdvancedMattesMutualInformation",
    "NumberOfHistogramBins": 32,
    "Optimizer": "AdaptiveStochasticGradientDescent",
    "ImageSampler": "Random",
    "NumberOfSpatialSamples": 2048,
    "NewSamplesEveryIteration": "true",
    "ErodeMask": "false",
    "HowToCombineTransforms": "Compose",
    "Interpolator": "BSplineInterpolator",
    "BSplineInterpolationOrder": 1,
    "Resampler": "DefaultResampler",
    "ResampleInterpolator": "FinalBSplineInterpolator",
    "FinalBSplineInterpolationOrder": 3,
    "DefaultPixelValue": 0,
    "ResultImagePixelType": "short",
    "ResultImageFormat": "nii.gz",
}


def write_parameter_files(directory: Path, align_centres: bool, write_image: bool) -> list[str]:
    """Write one parameter file per stage. `write_image` makes the last stage resample the moving image."""
    stages = {
        "rigid": {
            "Transform": "EulerTransform",
            "AutomaticScalesEstimation": "true",
            "AutomaticTransformInitialization": str(align_centres).lower(),
            "MaximumNumberOfIterations": 250,
            "WriteResultImage": "false",
        },
        "bspline": {
            "Transform": "BSplineTransform",
            "FinalGridSpacingInPhysicalUnits": 16,
            "MaximumNumberOfIterations": 500,
            "WriteResultImage": str(write_image).lower(),
        },
    }
    for name, parameters in stages.items():
        lines = (f"({key} {json.dumps(value)})\n" for key, value in (SHARED_PARAMETERS | parameters).items())
        (directory / f"{name}.txt").write_text("".join(lines))
    return [str(directory / f"{name}.txt") for name in stages]
