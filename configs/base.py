"""The detection config fields and their defaults. docs/configuration.md describes them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_shared_config() -> ConfigDict:
    """Returns the fields that are common to all tasks."""
    config = ConfigDict()
    config.task = "detection"
    config.dataset = "folder"  # The name of the TFDS builder.
    config.image_size = 512
    config.rounds = 7
    config.batch_size = 6  # Over all devices.
    config.seed = 0
    config.precision = "auto"  # Or float32, bfloat16, float16.
    config.remat = False  # Recomputes activations, to fit a small device.
    config.checkpoint_minutes = 3.0
    config.start_from = ""  # A model to fine-tune: a directory, a Hugging Face repository or "builtin".
    config.rates = ""  # Learning rate factors by parameter name, such as "encoder=0.1,encoder.conv1=0". 0 freezes.

    config.data = ConfigDict()
    config.data.dir = ""  # The dataset's directory or zip file.
    config.data.images = ""  # A directory, or a list file such as train.txt, which also lists the masks.
    config.data.masks = ""
    config.data.test_images = ""
    config.data.test_masks = ""
    config.data.holdout = 0  # The number of training images, sampled with the seed, that replace the test set.
    config.data.shadow_class = ""  # The shadow's pixel value, color or label, for masks with several classes.
    config.data.mask_orientation = ""  # "upright" or "stored", if the masks' EXIF orientation is ambiguous.
    config.data.polarity = "auto"  # The shadow's color in training masks: white or black. "auto" verifies white.
    config.data.truth_polarity = "auto"  # The same for the test, validation and true masks.
    return config


def get_config() -> ConfigDict:
    config = get_shared_config()
    config.encoder = "efficientnet_b3"
    config.pretrained = True
    config.pretrained_file = ""  # timm's weights as safetensors, instead of the download.
    config.epochs = 5  # Per round. With many more, the network memorizes the label noise before tuning can correct it.
    config.recipe = "anchored"  # "paper" is SILT as published; "anchored" does not drift.
    config.learning_rate = placeholder(float)  # The default depends on the encoder and the recipe.
    config.ema = (
        0.0  # If above 0: the decay of an EMA of the weights, which is exported. The learning rate is constant.
    )
    config.shadow_weight = 0.7  # The loss weight of shadow pixels. Non-shadow pixels have 1 - shadow_weight.

    config.authors_protocol = True  # Also evaluates with the authors' five views, at five times the cost.
    config.compact = False  # Omits a frozen encoder's published weights from the model directory.

    config.tuning = ConfigDict()
    config.tuning.enabled = True
    config.tuning.trust = ""  # "labels" or "model": which is right where the masks and a starting model disagree.
    config.tuning.r_filt = 0.1  # These four are the paper's, and apply only to recipe="paper".
    config.tuning.r_min = 0.5
    config.tuning.r_max = 0.6
    config.tuning.r_corr = 0.95

    config.augment = ConfigDict()
    config.augment.common = True
    config.augment.counterfeit = True
    config.augment.magnitude = 0.3
    config.augment.darkening = 0.3  # The authors' code has 0.2 here, and False below.
    config.augment.relabel = True

    config.data.val_images = ""  # Clean labels for round selection.
    config.data.val_masks = ""
    config.data.non_shadow = ""  # Dark images without shadows.
    config.data.unlabelled = ""  # Images without masks, which the model labels.
    config.data.true_masks = ""  # Used only to score the tuned masks.
    config.data.tile_size = 0  # In source pixels; 0 disables tiling.
    return config.lock()
