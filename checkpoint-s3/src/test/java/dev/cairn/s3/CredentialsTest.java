package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The SDK's default chain, in a process of its own with a home of its own. */
@Tag("large")
class CredentialsTest {
  @TempDir Path home;

  public static void main(String[] args) {
    try (StorageManager storage = StorageManager.open(args[0])) {
      storage.list();
    } catch (IOException e) {
      System.out.println(e.getMessage());
    }
  }

  private String failureWith(String profile) throws IOException {
    Files.writeString(
        Files.createDirectories(home.resolve(".aws")).resolve("config"), "[default]\n" + profile);
    String nowhere = "http://127.0.0.1:" + Child.freePort();
    List<String> alone =
        List.of(
            "env",
            "-i",
            "HOME=" + home,
            "AWS_EC2_METADATA_DISABLED=true",
            "AWS_REGION=us-east-1",
            "AWS_ENDPOINT_URL=" + nowhere);
    return Child.run(
        Child.under(
            alone,
            Child.java(CredentialsTest.class, List.of("-Duser.home=" + home), "s3://bucket")));
  }

  @Test
  void onlyTheAbsenceOfCredentialsIsCalledThat() throws IOException {
    assertThat(failureWith("")).contains("no AWS credentials were found");
  }

  @Test
  void anExpiredSingleSignOnIsNamed() throws Exception {
    String start = "https://127.0.0.1/start";
    String name =
        HexFormat.of()
            .formatHex(
                MessageDigest.getInstance("SHA-1").digest(start.getBytes(StandardCharsets.UTF_8)));
    Files.writeString(
        Files.createDirectories(home.resolve(".aws/sso/cache")).resolve(name + ".json"),
        "{\"accessToken\": \"secret\", \"expiresAt\": \"2020-01-01T00:00:00Z\"}");
    assertThat(
            failureWith(
                "sso_start_url="
                    + start
                    + "\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r\n"))
        .contains("could not be loaded", "SSO session")
        .doesNotContain("secret")
        .hasLineCount(1);
  }

  @Test
  void aProfileOfAwsLoginGetsAsFarAsItsToken() throws IOException {
    assertThat(failureWith("login_session=arn:aws:iam::1:user/a\n"))
        .contains("could not be loaded")
        .containsIgnoringCase("token")
        .doesNotContain("class path");
  }
}
