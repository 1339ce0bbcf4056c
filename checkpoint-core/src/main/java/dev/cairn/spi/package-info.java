/**
 * What a storage backend implements, and the plumbing that Cairn's modules share. Training code
 * needs only {@link dev.cairn}.
 */
@NullMarked
package dev.cairn.spi;

import org.jspecify.annotations.NullMarked;
