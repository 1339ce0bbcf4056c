/** Checkpoints on Google Cloud Storage, through its JSON API. */
@NullMarked
package dev.cairn.gcs;

import org.jspecify.annotations.NullMarked;
