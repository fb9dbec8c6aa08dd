declare module "*.cjs" {
  const text: string;
  export default text;
}

declare module "*.sh" {
  const text: string;
  export default text;
}
