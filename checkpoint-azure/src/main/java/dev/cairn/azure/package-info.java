/** Checkpoints on Azure Blob Storage. */
@NullMarked
package dev.cairn.azure;

import org.jspecify.annotations.NullMarked;
