cmake_minimum_required(VERSION 3.20.6...3.28)

project(DualStreamRegistration)

# example.org is a placeholder for the repository's public address, here and in DualStreamRegistration.json.
# The Extensions Index reads the URLs with a regular expression, so they must be literal.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerDualStreamRegistration")
set(EXTENSION_CONTRIBUTORS "The DualStreamRegistration contributors")
set(EXTENSION_DESCRIPTION "Automatic rigid and deformable registration of CT and MR, with a quality report and guided correction. Research software, not a medical device.")
set(EXTENSION_ICONURL "https://example.org/SlicerDualStreamRegistration/raw/main/Resources/Icons/DualStreamRegistration.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerDualStreamRegistration/raw/main/docs/images/before-after.png")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(DualStreamRegistration)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
