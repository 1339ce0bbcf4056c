package dev.cairn;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.spi.StoreUri;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class StoreUriTest {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "' S3://bucket//a/b/ '|s3://bucket/a/b",
        "gs://bucket|gs://bucket",
        "s3://bucket/50% #1+é?secret_key=hunter2|s3://bucket/50% #1+é",
        "file:///mnt/a%20b+c/100%|/mnt/a b+c/100%",
        "file:/mnt/a|/mnt/a",
        "file://localhost/mnt|/mnt",
        "runs/12:30?|runs/12:30?"
      })
  void urisAreReadAsPeopleTypeThem(String typed, String place) {
    assertThat(StoreUri.parse(typed)).hasToString(place);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        " ",
        "s3://",
        "s3:/bucket",
        "s3://key:hunter2@bucket",
        "s3://b/a/../c",
        "file://mnt/a",
        "s3://b?hunter2",
        "s3:bucket/a",
        "s3//bucket",
        "\"s3://b?k=hunter2\""
      })
  void whatIsNoStoreIsRefusedWithoutShowingASecret(String typed) {
    assertThatThrownBy(() -> StorageManager.open(typed))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageNotContaining("hunter2")
        .hasMessageNotContaining("classpath");
  }

  @ParameterizedTest
  @CsvSource({"s3://b, checkpoint-s3", "gs://b, checkpoint-gcs", "/mnt, checkpoint-sharedfs"})
  void aBackendThatIsNotOnTheClasspathIsNamed(String uri, String artifact) {
    assertThatThrownBy(() -> StorageManager.open(uri))
        .hasMessageContaining("Add dev.cairn:" + artifact);
  }
}
