/** The Azure backend. This is not API. */
@NullMarked
package dev.cairn.azure.internal;

import org.jspecify.annotations.NullMarked;
