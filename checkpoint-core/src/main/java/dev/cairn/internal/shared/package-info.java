/**
 * Paths, settings, secrets, listings and safetensors headers, as Cairn's own modules share them. It
 * is no API.
 */
@NullMarked
package dev.cairn.internal.shared;

import org.jspecify.annotations.NullMarked;
