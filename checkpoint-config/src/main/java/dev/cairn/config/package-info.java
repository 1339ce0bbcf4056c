/** Opens a store, with its retention, from a configuration file in Determined's form. */
@NullMarked
package dev.cairn.config;

import org.jspecify.annotations.NullMarked;
