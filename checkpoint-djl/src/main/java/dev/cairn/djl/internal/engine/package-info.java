/**
 * Reaches into DJL and its engine: private fields, the memory of tensors, and TorchScript modules.
 */
@NullMarked
package dev.cairn.djl.internal.engine;

import org.jspecify.annotations.NullMarked;
