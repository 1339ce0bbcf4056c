/**
 * Named tensors in safetensors files: verified reads of any part, slices that ranks write together,
 * and the tools that export, compare and average them. Start at {@link dev.cairn.tensors.Tensors}.
 */
@NullMarked
package dev.cairn.tensors;

import org.jspecify.annotations.NullMarked;
