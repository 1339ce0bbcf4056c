/**
 * Reads and writes safetensors files, their index and their division into shards, with no use of
 * DJL.
 */
@NullMarked
package dev.cairn.djl.internal.tensors;

import org.jspecify.annotations.NullMarked;
